"""Each known data set: who made it, where it is published and what its files must hash to."""

from functools import partial
from pathlib import Path

from unskew.data.readers.downloads import PublishedFile
from unskew.data.readers.known import packed_images, tabular, zipped_images
from unskew.data.readers.known.entry import KnownDataset

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
FASHION_CLASSES = [
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
]
UCI = "https://archive.ics.uci.edu/ml/machine-learning-databases/"
LIBSVM = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/binary/"
PADDLE = "https://dataset.bj.bcebos.com/cifar/"
DRIVE = "https://drive.google.com/uc?id="
BY_LIBSVM = "as prepared for LIBSVM Data by Fan and Lin"
BY_BLACKARD = (
    "Blackard, Dean and Anderson; copyright Jock A. Blackard and Colorado State University"
)


def _files(base: str, checksums: dict[str, str], *mirrors: str) -> tuple[PublishedFile, ...]:
    return tuple(
        PublishedFile(base + name, tuple(sums.split()), mirrors=tuple(m + name for m in mirrors))
        for name, sums in checksums.items()
    )


def _idx_files(base: str, mirror: str, *checksums: str) -> tuple[PublishedFile, ...]:
    kinds = ("images-idx3", "labels-idx1")
    names = [f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k") for kind in kinds]
    return _files(base, dict(zip(names, checksums, strict=True)), mirror)


def _emnist(name: str, split: str, about: str) -> KnownDataset:
    archive = PublishedFile(
        "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip",
        ("58c8d27c78d21e728a6bc7b3cc06412e",),
    )
    return KnownDataset(
        name,
        about,
        "Cohen, Afshar, Tapson and van Schaik, from NIST Special Database 19",
        partial(packed_images.emnist, split=split),
        (archive,),
        folder="emnist",
        elsewhere=(Path("EMNIST/raw"),),
        augmentation="crop",
    )


_COVTYPE = PublishedFile(  # scikit-learn's copy, the only one with a published checksum
    "https://ndownloader.figshare.com/files/5976039",
    ("614360d0257557dd1792834a85a1cdebfadc3c4f30b011d56afee7ffb5b15771",),
    "covtype.data.gz",
    mirrors=(f"{UCI}covtype/covtype.data.gz",),
)

_ALL = (
    KnownDataset(
        "digits",
        "1,797 handwritten digits of 8×8 pixels; bundled, so it needs no network",
        "Alpaydin and Kaynak, UCI Machine Learning Repository, through scikit-learn",
        packed_images.digits,
        augmentation="crop",
        cached=False,
    ),
    KnownDataset(
        "mnist",
        "60,000 + 10,000 handwritten digits, 28×28",
        "LeCun, Cortes and Burges",
        partial(packed_images.idx_files, classes=packed_images.DIGITS),
        _idx_files(
            "https://ossci-datasets.s3.amazonaws.com/mnist/",
            "https://storage.googleapis.com/cvdf-datasets/mnist/",
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        elsewhere=(Path("MNIST/raw"),),
        augmentation="crop",
    ),
    KnownDataset(
        "fashion-mnist",
        "60,000 + 10,000 pictures of clothes, 28×28, 10 classes",
        "Xiao, Rasul and Vollgraf, Zalando Research",
        partial(packed_images.idx_files, classes=FASHION_CLASSES),
        _idx_files(  # the second checksum is that of Debian's recompressed copy
            "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
            "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d cf8536b0aa1a6ac5fa3f23001093305c",
            "25c81989df183df01b3e8a0aad5dffbe 10bea18fdb374794d4bb42e356e600c9",
            "bef4ecab320f06d8554ea6380940ec79 f78720b4224f21cce2f2ccf2d7a94c9a",
            "bb300cfdad3c16e7a12a480ee83cd310 0d30e22e447f3c33dab9ed536400ac01",
        ),
        elsewhere=(Path("FashionMNIST/raw"), DEBIAN_FASHION),
        augmentation="crop,flip",
    ),
    _emnist("emnist", "byclass", "697,932 + 116,323 handwritten characters, 28×28, 62 classes"),
    _emnist("emnist-bymerge", "bymerge", "The same with look-alike cases merged: 47 classes"),
    _emnist("emnist-balanced", "balanced", "131,600 of those, with 47 classes of equal size"),
    _emnist("emnist-letters", "letters", "145,600 letters of either case, 26 classes"),
    _emnist("emnist-digits", "digits", "280,000 digits"),
    KnownDataset(
        "femnist",
        "341,873 + 40,832 digits, 28×28; each writer is a site (the packing that NIID-Bench uses)",
        "Caldas et al. (LEAF), from NIST Special Database 19; packed by Tao Shen",
        packed_images.femnist,
        _files(
            "https://raw.githubusercontent.com/tao-shen/FEMNIST_pytorch/master/",
            {"femnist.tar.gz": "59c65cec646fc57fe92d27d83afdf0ed"},
        ),
        augmentation="crop",
    ),
    KnownDataset(
        "cifar10",
        "50,000 + 10,000 colour photographs, 32×32, 10 classes",
        "Krizhevsky, Nair and Hinton",
        packed_images.cifar10,
        (
            PublishedFile(
                "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz",
                ("c58f30108f718f92721af3b95e74349a",),
                mirrors=(f"{PADDLE}cifar-10-python.tar.gz",),
                unpacked="cifar-10-batches-py",
                members={
                    "data_batch_1": "c99cafc152244af753f735de768cd75f",
                    "data_batch_2": "d4bba439e000b95fd0a9bffe97cbabec",
                    "data_batch_3": "54ebc095f3ab1f0389bbae665268c751",
                    "data_batch_4": "634d18415352ddfa80567beed471001a",
                    "data_batch_5": "482c414d41f54cd18b22e5b47cb7c3cb",
                    "test_batch": "40351d587109b95175f43aff81a1287e",
                    "batches.meta": "5ff9c542aee3614f3951f8cda6e48888",
                },
            ),
        ),
        augmentation="crop,flip",
    ),
    KnownDataset(
        "cifar100",
        "50,000 + 10,000 colour photographs, 32×32, 100 classes",
        "Krizhevsky, Nair and Hinton",
        packed_images.cifar100,
        (
            PublishedFile(
                "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz",
                ("eb9058c3a382ffc7106e4002c42a8d85",),
                mirrors=(f"{PADDLE}cifar-100-python.tar.gz",),
                unpacked="cifar-100-python",
                members={
                    "train": "16019d7e3df5f24257cddd939b257f8d",
                    "test": "f0ef6b0ae62326f3e7ffdfab6717acfc",
                    "meta": "7973b15100ade9c7d40fb424638fde48",
                },
            ),
        ),
        augmentation="crop,flip",
    ),
    KnownDataset(
        "svhn",
        "73,257 + 26,032 digits of house numbers, 32×32 in colour",
        "Netzer, Wang, Coates, Bissacco, Wu and Ng",
        packed_images.svhn,
        _files(
            "http://ufldl.stanford.edu/housenumbers/",
            {
                "train_32x32.mat": "e26dedcc434d2e4c54c9b2d4a06d8373",
                "test_32x32.mat": "eb5a983be6a315427106f1b164d9cef3",
            },
        ),
        augmentation="crop",
    ),
    KnownDataset(
        "tinyimagenet",
        "100,000 + 10,000 colour photographs, 64×64, 200 classes",
        "Stanford's course CS231n, from ImageNet (Deng et al.)",
        zipped_images.tinyimagenet,
        (
            PublishedFile(
                "http://cs231n.stanford.edu/tiny-imagenet-200.zip",
                ("90528d7ca1a48142e341f4ef8d21d0de",),
                unpacked="tiny-imagenet-200",
            ),
        ),
        augmentation="crop,flip",
    ),
    KnownDataset(
        "pacs",
        "9,991 pictures, 227×227, 7 classes; its four styles are the domains and sites",
        "Li, Yang, Song and Hospedales; packed for Dassl by Kaiyang Zhou",
        zipped_images.pacs,
        (PublishedFile(f"{DRIVE}1m4X4fROCCXMO0lRLrr6Zz9Vb3974NWhE", (), "pacs.zip", "pacs"),),
        augmentation="flip",
    ),
    KnownDataset(
        "digits-dg",
        "19,200 + 4,800 digits, 32×32 in colour; its four sources are the domains and sites",
        "Zhou, Yang, Hospedales and Xiang, from MNIST, MNIST-M, SVHN and SYN",
        zipped_images.digits_dg,
        (
            PublishedFile(
                f"{DRIVE}15V7EsHfCcfbKgsDmzQKj_DfXt_XYp_P7", (), "digits_dg.zip", "digits_dg"
            ),
        ),
        augmentation="crop",
    ),
    KnownDataset(
        "heart-disease",
        "920 patients, 13 columns, 2 classes; the four hospitals are the sites",
        "Janosi, Steinbrunn, Pfisterer and Detrano, UCI Machine Learning Repository",
        tabular.heart_disease,
        _files(
            f"{UCI}heart-disease/",
            {
                "processed.cleveland.data": "2d91a8ff69cfd9616aa47b59d6f843db",
                "processed.hungarian.data": "22e96bee155b5973568101c93b3705f6",
                "processed.switzerland.data": "9a87f7577310b3917730d06ba9349e20",
                "processed.va.data": "4249d03ca7711e84f4444768c9426170",
            },
        ),
        cached=False,
    ),
    KnownDataset(
        "adult",
        "32,561 + 16,281 census records, 14 columns, 2 classes of income",
        "Becker and Kohavi, UCI Machine Learning Repository",
        tabular.adult,
        _files(
            f"{UCI}adult/",
            {
                "adult.data": "5d7c39d7b8804f071cdd1f2a7c460872",
                "adult.test": "35238206dfdf7f1fe215bbb874adecdc",
            },
        ),
        cached=False,
    ),
    KnownDataset(
        "a9a",
        "The same records as 123 binary features",
        f"Becker and Kohavi, {BY_LIBSVM}",
        partial(tabular.libsvm_files, width=123, classes=["<=50K", ">50K"]),
        _files(
            LIBSVM,
            {
                "a9a": "fb3596510d780aaf76a06dc721d49662",
                "a9a.t": "f0bb16cf1ee3e80ff560e9d132ee647e",
            },
        ),
        cached=False,
    ),
    KnownDataset(
        "covtype",
        "581,012 forest cells, 50 columns, 7 classes; the four wilderness areas are the sites",
        BY_BLACKARD,
        tabular.covtype,
        (_COVTYPE,),
        cached=False,
    ),
    KnownDataset(
        "covtype-pair",
        "The cells of its two largest classes, 54 columns (as Stratify uses it)",
        BY_BLACKARD,
        tabular.covtype_pair,
        (_COVTYPE,),
        folder="covtype",
        cached=False,
    ),
    KnownDataset(
        "covtype-binary",
        "All its cells in 2 classes, 54 features from 0 to 1 (as NIID-Bench uses it)",
        f"{BY_BLACKARD}; {BY_LIBSVM}",
        partial(tabular.libsvm_files, width=54, classes=["1", "2"]),
        _files(LIBSVM, {"covtype.libsvm.binary.scale.bz2": "d95f45e15c284005c2c7a4c82e4be102"}),
        folder="covtype",
    ),
    KnownDataset(
        "rcv1",
        "20,242 news stories, 47,236 sparse features, 2 classes",
        f"Lewis, Yang, Rose and Li, from Reuters; {BY_LIBSVM}",
        partial(tabular.libsvm_files, width=47236, classes=["-1", "1"]),
        _files(LIBSVM, {"rcv1_train.binary.bz2": "1aeda848408e621468c0fe6944d9382f"}),
    ),
)
KNOWN = {known.name: known for known in _ALL}
