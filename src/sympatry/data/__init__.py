"""Tables as people save them, and surveys joined from them by name."""

from sympatry.data.survey import Survey, read_survey
from sympatry.data.tables import TableSource, read_table

__all__ = ["Survey", "TableSource", "read_survey", "read_table"]
