"""List the classes of each vocabulary, in the order and spelling of its benchmark."""


def _names(text: str) -> tuple[str, ...]:
    return tuple(name.strip() for name in text.split(","))


COCO = _names("""
    person, bicycle, car, motorcycle, airplane, bus, train, truck, boat, traffic light, fire hydrant,
    stop sign, parking meter, bench, bird, cat, dog, horse, sheep, cow, elephant, bear, zebra, giraffe,
    backpack, umbrella, handbag, tie, suitcase, frisbee, skis, snowboard, sports ball, kite, baseball bat,
    baseball glove, skateboard, surfboard, tennis racket, bottle, wine glass, cup, fork, knife, spoon, bowl,
    banana, apple, sandwich, orange, broccoli, carrot, hot dog, pizza, donut, cake, chair, couch,
    potted plant, bed, dining table, toilet, tv, laptop, mouse, remote, keyboard, cell phone, microwave,
    oven, toaster, sink, refrigerator, book, clock, vase, scissors, teddy bear, hair drier, toothbrush
""")

YTVIS_2019 = _names("""
    person, giant_panda, lizard, parrot, skateboard, sedan, ape, dog, snake, monkey, hand, rabbit, duck, cat,
    cow, fish, train, horse, turtle, bear, motorbike, giraffe, leopard, fox, deer, owl, surfboard, airplane,
    truck, zebra, tiger, elephant, snowboard, boat, shark, mouse, frog, eagle, earless_seal, tennis_racket
""")

YTVIS_2021 = _names("""
    airplane, bear, bird, boat, car, cat, cow, deer, dog, duck, earless_seal, elephant, fish, flying_disc,
    fox, frog, giant_panda, giraffe, horse, leopard, lizard, monkey, motorbike, mouse, parrot, person, rabbit,
    shark, skateboard, snake, snowboard, squirrel, surfboard, tennis_racket, tiger, train, truck, turtle,
    whale, zebra
""")

OVIS = _names("""
    Person, Bird, Cat, Dog, Horse, Sheep, Cow, Elephant, Bear, Zebra, Giraffe, Poultry, Giant_panda, Lizard,
    Parrot, Monkey, Rabbit, Tiger, Fish, Turtle, Bicycle, Motorcycle, Airplane, Boat, Vehical
""")

MORE_ANIMALS = _names("""
    ape, armadillo, badger, butterfly, camel, cougar, crab, crocodile, deer, fish, fox, frog,
    giant panda, hyena, insect, jellyfish, kangaroo, koala, lemur, leopard, lion, lizard, llama, lobster,
    lynx, meerkat, monkey, otter, pig, porcupine, rabbit, red panda, rodent, salamander, scorpion, seal,
    shark, skunk, sloth, snail, snake, spider, squirrel, starfish, tiger, turtle, weasel, whale, wolf, wombat
""")
"""The animals that ImageNet has and COCO lacks. Exports number classes by position, so add only at the end.

The hippopotamus is left out, since the classifier is as sure that a rhinoceros is one.
"""

COCO_AND_ANIMALS = "coco+animals"

VOCABULARIES = {
    "coco": COCO,
    "ytvis2019": YTVIS_2019,
    "ytvis2021": YTVIS_2021,
    "ovis": OVIS,
    COCO_AND_ANIMALS: COCO + MORE_ANIMALS,
}

COCO_UNUSED = _names("N/A, street sign, hat, shoe, eye glasses, plate, mirror, window, desk, door, blender")
"""The labels that checkpoints with COCO's 91 original ids have, but were never trained on."""
