"""Uniform points in a polygon."""

from typing import Any

import numpy as np
import pandas as pd

from sympatry.errors import SympatryError, from_extra

_MOST_AT_ONCE = 10**6


def _shapely() -> Any:
    with from_extra("polygons"):
        import shapely
    return shapely


def read_area(area: Any) -> Any:
    shapely = _shapely()
    form = "area= is a polygon: a list of (x, y) corners, a shapely polygon or a GeoDataFrame"
    try:
        if hasattr(area, "union_all"):
            area = area.union_all()
        polygon = area if isinstance(area, shapely.Geometry) else shapely.Polygon(np.array(area, float))
    except (TypeError, ValueError, shapely.errors.ShapelyError) as error:
        raise SympatryError(f"{form}.") from error
    if not polygon.is_valid or not polygon.area > 0:
        raise SympatryError(f"{form}. This one has no area, or its edges cross.")
    return polygon


def home_range(fixes: pd.DataFrame, animal: str) -> Any:
    """The minimum convex polygon."""
    polygon = _shapely().multipoints(fixes[["x", "y"]].to_numpy()).convex_hull
    if not polygon.area > 0:
        raise SympatryError(f"The fixes of {animal!r} enclose no area. Leave that animal out, or give area=.")
    return polygon


def draw_points(polygon: Any, count: int, rng: np.random.Generator) -> pd.DataFrame:
    corners, kept, found = np.reshape(polygon.bounds, (2, 2)), [], 0
    share = polygon.area / np.diff(corners, axis=0).prod()
    while found < count:
        points = rng.uniform(corners[0], corners[1], (int(min(count / share + 10, _MOST_AT_ONCE)), 2))
        kept.append(points[_shapely().contains_xy(polygon, points)])
        found += len(kept[-1])
    return pd.DataFrame(np.concatenate(kept)[:count], columns=["x", "y"])
