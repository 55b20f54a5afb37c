"""The published data sets: their classes, file names and checksums."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Published:
    classes: list[str]
    rows: tuple[int, int]  # training, test
    folders: tuple[str, ...]  # where its files may be, inside the folder that the user names
    # Each layout lists the training files, then the test file (for IDX: images, then labels).
    layouts: dict[str, tuple[str, ...]]
    first_labels: tuple[int, ...] = ()  # tells apart sets that share their file names
    torchvision_class: str = ""  # knows the mirrors and checksums
    archive_url: str = ""
    archive_checksum: str = ""


IDX_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
CIFAR10_BATCHES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
CIFAR10_CLASSES = "airplane automobile bird cat deer dog frog horse ship truck"
CIFAR100_CLASSES = """
    apple aquarium_fish baby bear beaver bed bee beetle bicycle bottle bowl boy bridge bus
    butterfly camel can castle caterpillar cattle chair chimpanzee clock cloud cockroach couch
    crab crocodile cup dinosaur dolphin elephant flatfish forest fox girl hamster house kangaroo
    keyboard lamp lawn_mower leopard lion lizard lobster man maple_tree motorcycle mountain
    mouse mushroom oak_tree orange orchid otter palm_tree pear pickup_truck pine_tree plain
    plate poppy porcupine possum rabbit raccoon ray road rocket rose sea seal shark shrew skunk
    skyscraper snail snake spider squirrel streetcar sunflower sweet_pepper table tank telephone
    television tiger tractor train trout tulip turtle wardrobe whale willow_tree wolf woman worm
"""
FASHION_CLASSES = "T-shirt/top,Trouser,Pullover,Dress,Coat,Sandal,Shirt,Sneaker,Bag,Ankle boot"

PUBLISHED = {
    "mnist": Published(
        classes=list("0123456789"),
        rows=(60_000, 10_000),
        folders=("", "raw", "MNIST/raw", "mnist"),
        layouts={"idx": IDX_FILES},
        first_labels=(5, 0, 4, 1, 9, 2, 1, 3),
        torchvision_class="MNIST",
    ),
    "fashion-mnist": Published(
        classes=FASHION_CLASSES.split(","),
        rows=(60_000, 10_000),
        folders=("", "raw", "FashionMNIST/raw", "fashion-mnist"),
        layouts={"idx": IDX_FILES},
        first_labels=(9, 0, 0, 3, 0, 2, 7, 2),
        torchvision_class="FashionMNIST",
    ),
    "cifar10": Published(
        classes=CIFAR10_CLASSES.split(),
        rows=(50_000, 10_000),
        folders=("", "cifar-10-batches-bin", "cifar-10-batches-py"),
        layouts={
            "binary": tuple(f"{name}.bin" for name in CIFAR10_BATCHES),
            "python": CIFAR10_BATCHES,
        },
        archive_url="https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
        archive_checksum="sha256:c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
    ),
    "cifar100": Published(
        classes=CIFAR100_CLASSES.split(),
        rows=(50_000, 10_000),
        folders=("", "cifar-100-binary", "cifar-100-python"),
        layouts={"binary": ("train.bin", "test.bin"), "python": ("train", "test")},
        archive_url="https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
        archive_checksum="sha256:58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
    ),
}
BUILT_IN = ("mnist5k", *PUBLISHED)
