"""Relate class names across datasets: their synonyms, parent classes and ImageNet classes.

A concept is a class name in lower case with spaces, after `SYNONYMS` has been applied.
"""

SYNONYMS = {
    # YouTube-VIS and OVIS
    "flying disc": "frisbee",
    "motorbike": "motorcycle",
    "sedan": "car",
    "vehical": "vehicle",
    "seal": "earless seal",
    # MOTS
    "pedestrian": "person",
    # Pascal VOC's spellings, which some COCO checkpoints use
    "aeroplane": "airplane",
    "diningtable": "dining table",
    "pottedplant": "potted plant",
    "sofa": "couch",
    "tvmonitor": "tv",
}

PARENTS = {
    "ape": "monkey",
    "bus": "vehicle",
    "car": "vehicle",
    "truck": "vehicle",
    "duck": "poultry",
    "poultry": "bird",
    "eagle": "bird",
    "owl": "bird",
    "parrot": "bird",
    "shark": "fish",
}
"""The parent concept that stands in for one that a vocabulary lacks."""

BIRDS = ("duck", "eagle", "owl", "parrot", "poultry")
WILD_ANIMALS = (
    "ape", "deer", "earless seal", "fish", "fox", "frog", "giant panda", "leopard", "lizard", "monkey",
    "rabbit", "rodent", "shark", "snake", "squirrel", "tiger", "turtle", "whale",
)  # fmt: skip

ALTERNATIVES = {
    "bird": BIRDS + WILD_ANIMALS,
    "person": ("ape", "monkey"),
    "monkey": ("ape",),  # from a detector that was trained on them as one class
    **dict.fromkeys(
        ("bear", "cat", "cow", "dog", "elephant", "giraffe", "horse", "sheep", "zebra"), WILD_ANIMALS
    ),
    "teddy bear": WILD_ANIMALS,
}
"""The other concepts that a detector's label may stand for.

COCO has ten animals, so a detector trained on it gives every other animal one of their names.
"""

ANIMAL_STAND_INS = (
    "bear", "bird", "cat", "cow", "dog", "elephant", "giraffe", "horse", "sheep", "teddy bear", "zebra",
)  # fmt: skip
"""The COCO classes that may give way to any animal that COCO lacks. A person gives way to none."""

SHAPE_STAND_INS = ("banana", "frisbee", "kite")
SWIMMERS_AND_FLIERS = ("butterfly", "fish", "insect", "jellyfish", "shark", "starfish", "turtle", "whale")
"""These animals may also replace `SHAPE_STAND_INS`, the things that a COCO detector takes them for."""


def _span(first: int, last: int) -> tuple[int, ...]:
    """Return the indices from `first` to `last`, both included."""
    return tuple(range(first, last + 1))


IMAGENET: dict[str, tuple[int, ...]] = {
    # Animals
    "ape": (*_span(365, 369), 372),  # YouTube-VIS calls baboons both apes and monkeys
    "armadillo": (363,),
    "badger": (362,),
    "bear": _span(294, 297),
    "bird": (9, *_span(10, 20), 23, *_span(80, 86), *_span(91, 96), 100, *_span(127, 146)),
    "butterfly": _span(321, 326),
    "camel": (354,),
    "cat": _span(281, 285),
    "cougar": (286,),
    "cow": _span(345, 347),
    "crab": (*_span(118, 121), 125),
    "crocodile": (49, 50),
    "deer": _span(351, 353),  # ImageNet has no deer; these antelopes are the nearest
    "dog": _span(151, 268),
    "duck": _span(97, 99),
    "eagle": (21, 22),
    "earless seal": (150,),
    "elephant": (101, 385, 386),
    "fish": (0, 1, 5, 6, *_span(389, 397)),
    "fox": _span(277, 280),
    "frog": _span(30, 32),
    "giant panda": (388,),
    "horse": (339,),
    "hyena": (276,),
    "insect": _span(300, 320),
    "jellyfish": (107,),
    "kangaroo": (104,),  # the wallaby
    "koala": (105,),
    "lemur": (383, 384),
    "leopard": (288, 289, 290, 293),
    "lion": (291,),
    "lizard": _span(38, 48),
    "llama": (355,),
    "lobster": _span(122, 124),
    "lynx": (287,),
    "meerkat": (298, 299),
    "monkey": _span(370, 382),
    "otter": (360,),
    "owl": (24,),
    "parrot": _span(87, 90),
    "pig": _span(341, 343),
    "porcupine": (334,),
    "poultry": (7, 8),
    "rabbit": _span(330, 332),
    "red panda": (387,),
    "rodent": (333, 338),
    "salamander": _span(25, 29),
    "scorpion": (71,),
    "shark": _span(2, 4),
    "sheep": (348, 349),
    "skunk": (361,),
    "sloth": (364,),
    "snail": (113, 114),
    "snake": _span(52, 68),
    "spider": (70, *_span(72, 77)),
    "squirrel": (335,),
    "starfish": (327,),
    "tiger": (292,),
    "turtle": _span(33, 37),
    "weasel": _span(356, 359),
    "whale": (147, 148),
    "wolf": _span(269, 272),  # with the coyote, but not the dingo, which many a dog is taken for
    "wombat": (106,),
    "zebra": (340,),
    # Vehicles
    "airplane": (404, 895, 908),
    "bicycle": (444, 671),
    "boat": (403, 408, 472, 484, 510, 554, 576, 625, 628, 724, 780, 814, 871, 914),
    "bus": (654, 779, 874),
    "car": (436, 468, 511, 609, 627, 656, 661, 751, 817),
    "motorcycle": (665, 670),
    "train": (466, 547, 565, 705, 820, 829),
    "truck": (407, 408, 555, 569, 675, 717, 734, 757, 803, 864, 867),
    # Things
    "apple": (948,),
    "backpack": (414,),
    "banana": (954,),
    "bed": (564, 750),
    "bench": (703,),
    "book": (917, 921),
    "bottle": (440, 720, 737, 898, 907),
    "bowl": (659, 809),
    "broccoli": (937,),
    "cell phone": (487,),
    "chair": (423, 559, 765),
    "clock": (409, 530, 892),
    "couch": (831,),
    "cup": (504, 967, 968),
    "dining table": (532,),
    "handbag": (636, 748),
    "hair drier": (589,),
    "hot dog": (934,),
    "keyboard": (508,),
    "knife": (499, 623),
    "laptop": (620, 681),
    "microwave": (651,),
    "mouse": (673,),
    "orange": (950,),
    "oven": (766, 827),
    "parking meter": (704,),
    "pizza": (963,),
    "potted plant": (738,),
    "refrigerator": (760,),
    "remote": (761,),
    "sandwich": (933,),
    "sink": (896,),
    "skis": (795,),
    "spoon": (618, 910),
    "sports ball": (429, 430, 522, 574, 722, 768, 805, 852, 890),
    "teddy bear": (850,),
    "tennis racket": (752,),
    "tie": (457, 906),
    "toaster": (859,),
    "toilet": (861,),
    "traffic light": (920,),
    "tv": (664, 782, 851),
    "umbrella": (879,),
    "vase": (883,),
    "wine glass": (572, 966),
}
"""Each concept's ImageNet-1k class indices. A concept that isn't here is left to the detector alone."""


def concept(name: str) -> str:
    """Return the canonical form of a class name: lower case, with spaces, and with synonyms resolved."""
    plain = name.strip().lower().replace("_", " ")
    return SYNONYMS.get(plain, plain)
