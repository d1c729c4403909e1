#!/usr/bin/env python3
"""Turns UTF-8 text into the ids that tk-llama trains on. Needs `pip install tokenizers`."""

import argparse
import struct
from pathlib import Path

from tokenizers import Tokenizer


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="folder with tokenizer.json")
    parser.add_argument("--out", type=Path, required=True, help="file of little-endian uint32")
    parser.add_argument("text", type=Path, nargs="+", help="files, joined in this order")
    args = parser.parse_args()

    def read(path: Path) -> str:
        try:
            return path.read_text(encoding="utf-8-sig")
        except (OSError, UnicodeDecodeError) as error:
            raise SystemExit(f"{path}: {error}") from error

    if args.out.resolve() in [path.resolve() for path in args.text]:
        parser.error("--out would overwrite the text")
    tokenizer = Tokenizer.from_str(read(args.model / "tokenizer.json"))
    tokenizer.no_truncation()
    tokenizer.no_padding()
    ids = [token for path in args.text for token in tokenizer.encode(read(path)).ids]
    args.out.write_bytes(struct.pack(f"<{len(ids)}I", *ids))
    print(f"{args.out}: {len(ids)} tokens")


if __name__ == "__main__":
    main()
