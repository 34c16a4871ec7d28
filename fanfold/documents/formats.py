"""Which formats are read, by file extension, and which libraries each needs."""

from __future__ import annotations

import functools
import importlib.util

TABLES = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".xls": "xls",
    ".ods": "ods",
    ".parquet": "parquet",
}
WORKBOOKS = frozenset(("xlsx", "xls", "ods"))
"""Each is read by the module of its name."""
DOCUMENTS = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown", ".rst"), "text"),
    **dict.fromkeys((".html", ".htm", ".xhtml"), "html"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff"), "image"),
    **{f".{name}": name for name in ("pdf", "docx", "doc", "odt", "rtf", "pptx", "ppt", "odp", "epub", "eml", "msg")},
}
ZIP = ".zip"
"""Read as a folder."""
SAVE_AS = {
    ".pages": "Save it as .docx or .pdf.",
    **dict.fromkeys((".xlsb", ".numbers"), "Save it as .xlsx or .csv."),
    ".key": "Save it as .pptx or .pdf.",
    ".mbox": "Save each message as .eml.",
    **dict.fromkeys((".tar", ".tgz", ".7z", ".rar", ".bz2", ".xz", ".zst"), "Unpack it first."),
    ".heic": "Save it as .jpg.",
}
GZIPPABLE = frozenset(("jsonl", "json", "csv", "tsv", "text", "html", "eml"))

_LIBRARIES = {
    "xlsx": ("documents", "openpyxl", "xlsxwriter", "defusedxml"),
    "xls": ("documents", "xlrd", "openpyxl"),
    "ods": ("documents", "lxml"),
    "parquet": ("documents", "pyarrow"),
    "arrow": ("documents", "pyarrow"),
    **dict.fromkeys(
        {*DOCUMENTS.values()} - {"text", "image"},
        ("documents", "anydoc", "lxml", "mammoth", "markdownify", "oxmsg", "PIL", "pptx", "pypdfium2", "tinycss2"),
    ),
    "ocr": ("ocr", "rapidocr", "onnxruntime"),
    "image": ("documents", "PIL"),
    "match": ("match", "scipy", "sparse_dot_topn"),
    "sql": ("sql", "sqlalchemy"),
    "s3": ("s3", "fsspec", "s3fs"),
    "url": ("s3", "fsspec"),
}


def extension(name: str) -> tuple[str, bool]:
    """A file's extension in lower case, and whether `.gz` follows it."""
    base = name.rpartition("/")[2].lower()
    stem, _, last = base.removesuffix(".gz").rpartition(".")
    return f".{last}" if stem else "", base.endswith(".gz")


def format_of(name: str) -> str | None:
    suffix, gzipped = extension(name)
    found = TABLES.get(suffix) or DOCUMENTS.get(suffix)
    return None if gzipped and found not in GZIPPABLE else found


@functools.cache
def missing_extra(feature: str) -> str | None:
    """What to tell the user if this process lacks a library that a format or file system needs."""
    extra, *modules = _LIBRARIES.get(feature, ("",))
    if all(importlib.util.find_spec(module) for module in modules):
        return None
    return (
        f"{feature.upper()} support is in the extra '{extra}', which is not installed. "
        f'In a clone of fanfold, run: pip install ".[{extra}]"'
    )
