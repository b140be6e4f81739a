"""What the category names of nuScenes, nuImages and t4dataset mean in our classes."""

import re
from functools import cache

from meteor2.spec import classes

# The words of a name, then its class in `BOXES`, `IMAGE_BOXES`, `SEGMENTATION` and `LANES`.
# The first row with a word of the name wins, so a bicycle rack is no bicycle.
_KINDS: tuple[tuple[str, str | None, str | None, str | None, str | None], ...] = (
    ("ego noise unpainted ghost", None, None, None, None),
    ("rack", None, "obstacle", "obstacle", None),
    ("stopline", None, None, "line", "stop_line"),
    ("line laneline", None, None, "line", "lane_line"),
    ("streetlight", None, None, "pole", None),
    ("light trafficlight crosswalklight red yellow amber green",
     None, "traffic_light", "traffic_light", None),
    ("sign", None, "sign", "sign", None),
    ("crosswalk zebra crossing", None, None, "crosswalk", "crosswalk"),
    ("arrow text paint marking markings character", None, "road_paint", "road_text", "marking"),
    ("bicycle cyclist", "vulnerable", "bicycle", "bicycle", None),
    ("motorcycle motorbike motorcyclist scooter", "vulnerable", "motorcycle", "motorcycle", None),
    ("pedestrian person human officer worker stroller wheelchair mobility",
     "vulnerable", "pedestrian", "pedestrian", None),
    ("animal", "vulnerable", "obstacle", "obstacle", None),
    ("bus", "vehicle", "bus", "bus", None),
    ("cone trafficcone barrier debris obstacle movable bollard pushable",
     None, "obstacle", "obstacle", None),
    ("truck trailer constructionvehicle forklift tractor kart train",
     "vehicle", "truck", "truck", None),
    ("car van vehicle ambulance", "vehicle", "car", "car", None),
    ("construction constructions gate", None, "obstacle", "obstacle", None),
    ("curb", None, None, "sidewalk", "road_edge"),
    ("sidewalk walkway", None, None, "sidewalk", "sidewalk"),
    ("parking", None, None, "road", "parking"),
    ("road driveable drivable", None, None, "road", "road"),
    ("wall fence guardrail", None, None, "wall", None),
    ("building manmade", None, None, "building", None),
    ("vegetation terrain tree grass", None, None, "vegetation", "unlabelled"),
    ("sky", None, None, "sky", None),
    ("pole post", None, None, "pole", None),
    ("background", None, None, "background", "unlabelled"),
)  # fmt: skip
# Pairs of words that mean something else apart.
_COMPOUNDS = {
    "stopline": "stop (line|marking)",
    "laneline": "lane (line|marking|solid|dash)|dash white",
    "crosswalklight": "crosswalk (red|green|unknown)",
    "streetlight": "street light",
    "constructionvehicle": "vehicle construction|construction vehicle",
}
_OCCUPANCY = {
    "obstacle": "obstacle", "vehicle": "car truck bus", "two_wheeler": "motorcycle bicycle",
    "pedestrian": "pedestrian", "road": "road road_text line crosswalk", "sidewalk": "sidewalk",
    "vegetation": "vegetation", "building": "building wall", "pole": "pole sign traffic_light",
}  # fmt: skip


def occupancy_class(segmentation: str | None) -> int | None:
    """For the name of a class in `classes.SEGMENTATION`."""
    found = (name for name, own in _OCCUPANCY.items() if segmentation in own.split())
    return next(map(classes.OCCUPANCY.index, found), None)


class Category:
    """Each class is an index, or None where the category has no place among those classes."""

    def __init__(self, name: str) -> None:
        text = " ".join(re.findall("[a-z]+", name.lower()))
        for word, pattern in _COMPOUNDS.items():
            text = re.sub(pattern, f" {word} ", text)
        words = text.split()
        kind = next((row for row in _KINDS if set(row[0].split()) & set(words)), None)
        self.name, self.known = name, kind is not None
        lists = (classes.BOXES, classes.IMAGE_BOXES, classes.SEGMENTATION, classes.LANES)
        self.box, self.image_box, self.segmentation, self.lane = (
            None if each is None else names.index(each)
            for each, names in zip(kind[1:] if kind else [None] * 4, lists, strict=True)
        )
        self.occupancy = occupancy_class(kind[3] if kind else None)
        small = kind is not None and (kind[3] == "obstacle" or "post" in words)
        self.is_obstacle = small and self.box is None and "rack" not in words
        """A cone, a post, a barrier or debris."""
        # The round lamp is named first: `red_left` is red, with an arrow.
        for_cars = kind and kind[2] == "traffic_light" and "crosswalk" not in name.lower()
        colours = [word.replace("amber", "yellow") for word in words if for_cars]
        lit = next((word for word in colours if word in classes.LIGHTS[1:]), None)
        self.light = classes.LIGHTS.index(lit) if lit else None


category_named = cache(Category)
