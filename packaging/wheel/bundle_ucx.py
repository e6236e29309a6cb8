"""usage: bundle_ucx.py LIBRARIES PACKAGE

Copies the UCX of the conda prefix LIBRARIES into the directory PACKAGE, under private names. Its
symbols are renamed as well as its files: a UCX that another package has loaded globally would
otherwise take over the calls between these libraries. It needs $CC, $STRIP, patchelf and
pyelftools.
"""

import os
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from elftools.elf.elffile import ELFFile

# The end of each file's name and the start of each symbol's. src/backends/ucx/library.c has both
# too. UCX loads only the modules whose names end as its own does.
SUFFIX, PREFIX = ".towline.so.0", "towline_"
CORE = ("libucm", "libucs", "libuct", "libucp")
MODULES = ("libuct_cma", "libuct_cuda", "libuct_ib", "libuct_ib_efa", "libuct_ib_mlx5")
# These symbols keep their names, because each is looked up by name in its own library.
KEPT = {"_init", "_fini", "ucs_module_global_init"}
# The last symbol version of each library in rdma-core 28, which the wheel is to work with.
OLDEST = {"IBVERBS_1": 8, "MLX5_1": 12, "EFA_1": 1}
# For each module that calls newer functions of rdma-core: the name and the compiler flags of the
# library that provides them.
BRIDGES = {
    "libuct_ib": ("libverbs_recent", []),
    "libuct_ib_mlx5": ("libmlx5_recent", ["-DFOR_MLX5"]),
}
UNVERSIONED, WEAK = struct.pack("<H", 1), struct.pack("<H", 2)


def run(*command: str | Path) -> None:
    subprocess.run(command, check=True)


def exported(path: Path) -> set[str]:
    with path.open("rb") as file:
        symbols = ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        return {symbol.name for symbol in symbols if symbol["st_shndx"] != "SHN_UNDEF"}


def is_recent(version: str) -> bool:
    family, _, number = version.rpartition(".")
    return family in OLDEST and int(number) > OLDEST[family]


def drop_recent_versions(path: Path) -> set[str]:
    """Lets the library load without the recent versions. Returns the symbols that had them."""
    with path.open("r+b") as file:
        elf = ELFFile(file)
        needs = elf.get_section_by_name(".gnu.version_r")
        versions = elf.get_section_by_name(".gnu.version")
        patches, recent, names = {}, set(), set()
        need_at = needs["sh_offset"]
        for need, entries in needs.iter_versions():
            entry_at = need_at + need["vn_aux"]
            for entry in entries:
                if is_recent(entry.name):
                    recent.add(entry["vna_other"])
                    patches[entry_at + 4] = WEAK  # vna_flags
                entry_at += entry["vna_next"]
            need_at += need["vn_next"]
        for index, symbol in enumerate(versions.iter_symbols()):
            if symbol["ndx"] in recent:
                names.add(symbol.name)
                patches[versions["sh_offset"] + 2 * index] = UNVERSIONED
        for offset, value in patches.items():
            file.seek(offset)
            file.write(value)
    return names


def bridge(name: str, path: Path) -> set[str]:
    """Gives a module the recent functions of rdma-core that it calls, and returns their names."""
    wanted, offered = drop_recent_versions(path), set()
    if name in BRIDGES:
        stem, flags = BRIDGES[name]
        library = path.parent.parent / (stem + SUFFIX)
        flags = [*flags, "-O2", "-fPIC", "-shared", "-s", f"-Wl,-soname,{library.name}"]
        run(os.environ["CC"], *flags, Path(__file__).with_name("recent_verbs.c"), "-o", library)
        run("patchelf", "--remove-rpath", library)
        run("patchelf", "--add-needed", library.name, path)
        offered = exported(library)
    if lacking := sorted(symbol for symbol in wanted if PREFIX + symbol not in offered):
        sys.exit(f"{name} calls {', '.join(lacking)}, which recent_verbs.c does not provide")
    return wanted


def main(libraries: Path, package: Path) -> None:
    (package / "lib/ucx").mkdir(parents=True)
    shutil.copytree(libraries / "etc/ucx", package / "etc/ucx")  # UCX's tuning for some CPUs
    files, renamed = {}, set()
    for folder, names in (("lib", CORE), ("lib/ucx", MODULES)):
        for name in names:
            path = files[name] = package / folder / (name + SUFFIX)
            original = libraries / folder / f"{name}.so.0"
            run(os.environ["STRIP"], "--strip-debug", original, "-o", path)
            renamed |= exported(path) - KEPT | bridge(name, path)
    needed = [
        word for name in files for word in ("--replace-needed", f"{name}.so.0", name + SUFFIX)
    ]
    with tempfile.NamedTemporaryFile("w") as table:
        table.writelines(f"{symbol} {PREFIX}{symbol}\n" for symbol in sorted(renamed))
        table.flush()
        for path in files.values():
            run("patchelf", "--rename-dynamic-symbols", table.name, path)
            run("patchelf", *needed, path)
            run("patchelf", "--set-soname", path.name, path)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
