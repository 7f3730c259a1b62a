"""Run by each release's own Python: what its `load_from_disk` finds in the folders named on stdin."""

import json
import sys

import datasets


def plain(value):
    if isinstance(value, dict):
        return {key: plain(inner) for key, inner in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    if isinstance(value, list):
        return [plain(inner) for inner in value]
    if hasattr(value, "getpixel"):
        return {"$image": {"mode": value.mode, "size": list(value.size), "pixels_hex": value.tobytes().hex()}}
    if hasattr(value, "isoformat"):
        return value.isoformat()
    return value if value is None or isinstance(value, (str, int, float)) else str(value)


def label_names(feature, path=""):
    if isinstance(feature, datasets.ClassLabel):
        return {path: feature.names}
    if isinstance(feature, dict):
        parts = [label_names(inner, f"{path}.{key}".lstrip(".")) for key, inner in feature.items()]
        return {key: names for part in parts for key, names in part.items()}
    inner = feature[0] if isinstance(feature, list) else getattr(feature, "feature", None)
    return {} if inner is None else label_names(inner, path)


def describe(dataset):
    format = {"type": dataset.format["type"], "columns": dataset.format["columns"]}
    dataset.reset_format()
    return {
        "columns": dataset.column_names,
        "rows": [plain(dataset[index]) for index in range(len(dataset))],
        "class_labels": label_names(dataset.features),
        "feature_kinds": {name: type(feature).__name__ for name, feature in dataset.features.items()},
        "format": format,
    }


def load(folder):
    try:
        loaded = datasets.load_from_disk(folder)
        splits = loaded if isinstance(loaded, dict) else {"": loaded}
        return {split: describe(dataset) for split, dataset in splits.items()}
    except Exception as error:
        return repr(error)[:500]


if __name__ == "__main__":
    found = {name: load(folder) for name, folder in json.load(sys.stdin).items()}
    json.dump({"version": datasets.__version__, "found": found}, sys.stdout)
