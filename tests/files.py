"""Writers of the published formats, made with libraries that the readers do not use where there is one."""

import gzip
import io
import json
import pickle
import struct

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def stripes(count, seed=0, size=(12, 16)):
    """Noisy grey images of three easy classes: level stripes, upright stripes, and none."""
    labels = np.arange(count) % 3
    images = np.random.default_rng(seed).integers(0, 80, (count, *size), dtype=np.uint8)
    images[labels == 0, ::3] += 150
    images[labels == 1, :, ::3] += 150
    return images, labels


def write_idx(folder, stem, images, labels, packed=True):
    folder.mkdir(parents=True, exist_ok=True)
    for name, magic, array in (("images-idx3", 2051, images), ("labels-idx1", 2049, labels)):
        content = struct.pack(f">{1 + array.ndim}I", magic, *array.shape) + array.astype(np.uint8).tobytes()
        (folder / f"{stem}-{name}-ubyte{'.gz' * packed}").write_bytes(gzip.compress(content) if packed else content)


def encode(image, kind="PNG"):
    buffer = io.BytesIO()
    Image.fromarray(image).save(buffer, kind)
    return buffer.getvalue()


def write_parquet(path, images, labels, columns=("image", "label"), hub_names=None):
    """With `hub_names`, in the Hugging Face Hub's layout."""
    cells = [image if isinstance(image, bytes | None) else encode(image) for image in images]
    metadata = None
    if hub_names:
        cells = [{"bytes": cell, "path": None} for cell in cells]
        features = {columns[0]: {"_type": "Image"}, columns[1]: {"names": hub_names, "_type": "ClassLabel"}}
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({columns[0]: cells, columns[1]: list(labels)}, metadata=metadata), path)


def write_cifar(folder, names, hundred, binary):
    """Returns the RGB images `[count, 32, 32, 3]` and the labels of the train and test splits."""
    folder.mkdir(parents=True)
    stems = ["train", "test"] if hundred else [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
    images = np.random.default_rng(0).integers(0, 256, (len(stems), 2 * len(names), 32, 32, 3), dtype=np.uint8)
    labels = np.arange(2 * len(names)) % len(names)
    for stem, batch in zip(stems, images, strict=True):
        planes = np.concatenate([batch[..., colour].reshape(len(batch), 1024) for colour in range(3)], axis=1)
        if binary:
            heads = [labels[::-1], labels] if hundred else [labels]
            np.column_stack([*heads, planes]).astype(np.uint8).tofile(folder / f"{stem}.bin")
        else:
            content = {"data": planes, "fine_labels" if hundred else "labels": labels.tolist()}
            # The published files were pickled with NumPy 1's module names.
            (folder / stem).write_bytes(pickle.dumps(content, 2).replace(b"numpy._core", b"numpy.core"))
    if binary:
        (folder / ("fine_label_names.txt" if hundred else "batches.meta.txt")).write_text("\n".join(names) + "\n\n")
    else:
        content = {"fine_label_names" if hundred else "label_names": names}
        (folder / ("meta" if hundred else "batches.meta")).write_bytes(pickle.dumps(content, 2))
    return (np.concatenate(images[:-1]), np.tile(labels, len(stems) - 1)), (images[-1], labels)


def write_class_folders(folder, images, labels, names=("level", "plain", "upright")):
    """Returns the files' paths from `folder`, with their classes."""
    rows = [(f"{names[label]}/{index:03}.png", names[label]) for index, label in enumerate(labels)]
    for (name, _), image in zip(rows, images, strict=True):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / name)
    return rows


def shapes(count, seed=0, size=(40, 56)):
    """Dark images with a red block on the left and perhaps a green one on the right, and each one's boxes."""
    generator, (height, width) = np.random.default_rng(seed), size
    for index in range(count):
        image, boxes = generator.integers(0, 60, (*size, 3), dtype=np.uint8), []
        for side, name in enumerate(("red", "green")[: 1 + (index % 3 > 0)]):
            left, top = side * width // 2 + generator.integers(width // 8), generator.integers(height // 3)
            right, bottom = left + generator.integers(width // 5, width // 3), top + generator.integers(12, height // 2)
            image[top:bottom, left:right, side] += 180
            boxes.append((name, *map(int, (left, top, right, bottom))))
        yield image, boxes


def class_mask(image, boxes):
    mask = np.zeros(image.shape[:2], np.uint8)
    for name, left, top, right, bottom in boxes:
        mask[top:bottom, left:right] = 1 + (name == "green")
    return mask


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    (Image.fromarray(image) if isinstance(image, np.ndarray) else image).save(path)


def write_text(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")


def write_masks(folder, count, encode=np.asarray, image="images/{}.png", mask="masks/{}.png", first=0):
    """Returns the masks' classes: 0, 1 for red and 2 for green."""
    masks = []
    for index, (pixels, boxes) in enumerate(shapes(count, first), first):
        masks.append(class_mask(pixels, boxes))
        save(pixels, folder / image.format(f"{index:03}"))
        save(encode(masks[-1]), folder / mask.format(f"{index:03}"))
    return masks


def voc_text(boxes, size=(40, 56)):
    objects = [
        f"<object><name>{name}</name><difficult>{int(bool(flags))}</difficult><bndbox><xmin>{left}</xmin><ymin>{top}"
        f"</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>"
        for name, left, top, right, bottom, *flags in boxes
    ]
    header = f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    return "\n".join(["<annotation>", header, *objects, "</annotation>"])


def write_voc(folder, count):
    """Returns each image's boxes, like the next two."""
    for index, (image, boxes) in enumerate(scenes := list(shapes(count))):
        save(image, folder / f"JPEGImages/{index:03}.png")
        write_text(folder / f"Annotations/{index:03}.xml", voc_text(boxes))
    return [boxes for _, boxes in scenes]


def write_yolo(folder, count):
    write_text(folder / "data.yaml", "names:\n  0: red\n  1: green\n")
    for index, (image, boxes) in enumerate(scenes := list(shapes(count))):
        save(image, folder / f"images/{index:03}.png")
        lines = [
            f"{int(name == 'green')} {(x + right) / 112} {(y + end) / 80} {(right - x) / 56} {(end - y) / 40}\n"
            for name, x, y, right, end in boxes
        ]
        write_text(folder / f"labels/{index:03}.txt", "".join(lines))
    return [boxes for _, boxes in scenes]


def write_coco(folder, count, change=lambda content: None):
    content = {"categories": [{"id": 7, "name": "red"}, {"id": 12, "name": "green"}], "images": [], "annotations": []}
    for index, (image, boxes) in enumerate(scenes := list(shapes(count))):
        save(image, folder / f"pictures/{index:03}.png")
        content["images"].append({"id": index, "file_name": f"{index:03}.png", "width": 56, "height": 40})
        content["annotations"] += [
            {"image_id": index, "category_id": 7 if name == "red" else 12, "bbox": [x, y, right - x, bottom - y]}
            for name, x, y, right, bottom in boxes
        ]
    change(content)
    write_text(folder / "annotations/instances.json", json.dumps(content, indent=1))
    return [boxes for _, boxes in scenes]
