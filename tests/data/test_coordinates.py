import pandas as pd
import pytest
from scipy.spatial.distance import pdist

from sympatry.data.coordinates import positions


@pytest.mark.parametrize("names", [["lon", "lat"], ["lat", "lon"], ["decimalLongitude", "decimalLatitude"]])
def test_degrees_lie_on_a_sphere_under_any_of_their_names(names):
    """Across the date line at 60 degrees north, two degrees of longitude are as long as one of latitude."""
    table = pd.DataFrame({name: [179, -179, 179] if "on" in name else [60, 60, 61] for name in names})
    across, up, _ = pdist(positions(table, names))
    assert across == pytest.approx(up, rel=1e-3)
