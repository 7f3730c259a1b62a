"""Which distribution a module comes from, where the two names differ."""

from __future__ import annotations

from packaging.utils import canonicalize_name

_DISTRIBUTIONS = {
    "absl": "absl-py",
    "attr": "attrs",
    "awq": "autoawq",
    "azure": "azure-core",
    "Bio": "biopython",
    "bs4": "beautifulsoup4",
    "cpuinfo": "py-cpuinfo",
    "Crypto": "pycryptodome pycrypto",
    "cv2": "opencv-python opencv-python-headless opencv-contrib-python opencv-contrib-python-headless",
    "dateutil": "python-dateutil",
    "docx": "python-docx",
    "dotenv": "python-dotenv",
    "faiss": "faiss-cpu faiss-gpu",
    "fitz": "pymupdf",
    "functorch": "torch",
    "git": "gitpython",
    "google": "protobuf google-api-core",
    "grpc": "grpcio",
    "hydra": "hydra-core",
    "imblearn": "imbalanced-learn",
    "jwt": "pyjwt",
    "MeCab": "mecab-python3",
    "mpl_toolkits": "matplotlib",
    "MySQLdb": "mysqlclient",
    "OpenSSL": "pyopenssl",
    "PIL": "pillow pillow-simd",
    "pkg_resources": "setuptools",
    "pylab": "matplotlib",
    "pynvml": "pynvml nvidia-ml-py nvidia-ml-py3",
    "pywt": "pywavelets",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "skmultilearn": "scikit-multilearn",
    "skopt": "scikit-optimize",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
# `pip freeze` leaves these out of its list.
UNLISTED_BY_PIP = frozenset({"pip", "setuptools", "wheel", "pkg_resources", "distutils"})


def distributions_of(module: str) -> list[str]:
    """The usual one first."""
    return [*_DISTRIBUTIONS.get(module, "").split(), canonicalize_name(module)]


def may_provide(distribution: str, module: str) -> bool:
    """Whether the names are alike enough, as `mlflow-skinny` and `mlflow`, or `python-magic` and `magic`."""
    ours, theirs = canonicalize_name(module).replace("-", ""), distribution.replace("-", "")
    return (
        ours in theirs or (len(theirs) > 3 and ours.startswith(theirs)) or _initials_match(distribution, ours)
    )


def _initials_match(distribution: str, module: str) -> bool:
    return distribution.startswith("scikit-") and module.startswith("sk")
