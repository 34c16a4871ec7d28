"""Writing the container of old Office files, which no library here does."""

import struct

END, FREE = 0xFFFFFFFE, 0xFFFFFFFF


def compound_file(tree):
    """`tree` maps each name to bytes, or to another such tree. All of it must fit in 4 MB."""
    sectors, chain, small, small_chain, entries = bytearray(), [], bytearray(), [], []

    def store(content, into, links, size):
        first, count = len(links), -(-len(content) // size)
        into += bytes(content).ljust(count * size, b"\0")
        links += [*range(first + 1, first + count), END][:count]
        return first if count else END

    def enter(name, content):
        entry = {"name": name, "right": FREE, "child": FREE, "start": 0, "size": 0, "kind": 1 if entries else 5}
        entries.append(entry)
        number = len(entries) - 1
        if isinstance(content, dict):
            for inner in sorted(content, key=lambda inner: (len(inner), inner.upper()), reverse=True):
                added = enter(inner, content[inner])
                entries[added]["right"], entry["child"] = entry["child"], added
        else:
            place = (small, small_chain, 64) if len(content) < 4096 else (sectors, chain, 4096)
            entry |= {"kind": 2, "start": store(content, *place), "size": len(content)}
        return number

    def numbers(values):
        return struct.pack(f"<{len(values)}I", *values).ljust(-(-len(values) // 1024) * 4096, b"\xff")

    enter("Root Entry", tree)
    entries[0] |= {"start": store(small, sectors, chain, 4096), "size": len(small)}
    small_table = store(numbers(small_chain), sectors, chain, 4096)
    directory = b"".join(
        struct.pack("<64sHBB", entry["name"].encode("utf-16-le"), 2 * len(entry["name"]) + 2, entry["kind"], 1)
        + struct.pack("<3I36xIQ", FREE, entry["right"], entry["child"], entry["start"], entry["size"])
        for entry in entries
    )
    listing, table = store(directory, sectors, chain, 4096), len(chain)
    header = struct.pack("<8s16x5H6x", bytes.fromhex("d0cf11e0a1b11ae1"), 0x3E, 4, 0xFFFE, 12, 6) + struct.pack(
        "<10I", table - listing, 1, listing, 0, 4096, small_table, -(-len(small_chain) // 1024), END, 0, table
    )
    return header.ljust(512, b"\xff").ljust(4096, b"\0") + sectors + numbers([*chain, 0xFFFFFFFD])
