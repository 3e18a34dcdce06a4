"""Finds the videos in a folder."""

import operator
import os
import re
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import NamedTuple

from .names import folded

VIDEO_SUFFIXES = {
    f".{name}"
    for names in (
        "mp4 m4v mov qt 3gp 3g2 3gpp f4v mqv mj2 ismv mkv mk3d webm avi divx xvid amv wmv asf dvr-ms wtv flv ogv ogm",
        "ts mts m2ts m2t tp trp tod mod mpg mpeg mpe m1v m2v m2p mpv vob vro evo mxf gxf lxf dv dif rm rmvb nut nsv",
        "insv 360 osv dav cine nuv ivf y4m h264 264 h265 265 hevc vc1 obu mjpeg mjpg bik smk flc fli",
        "braw r3d crm nev arf wrf",  # FFmpeg reads few of these, and the rest must be named.
    )
    for name in names.split()
}
SOUND_SUFFIXES = {
    f".{name}"
    for names in ("wav bwf w64 aif aiff flac caf", "mp3 m4a aac opus ogg oga mka wma")
    for name in names.split()
}
FRAME_SUFFIXES = {".jpg", ".jpeg"}
NOT_FOOTAGE = re.compile(
    r"\..*|\$recycle\.bin|recycler|[#@]recycle|network trash folder|system volume information|lost\+found|__macosx"
    r"|[#~]snapshot|@recently-snapshot|@sharesnap|@gmt-[\d.-]+|@eadir|@__thumb|@transcode|plex versions"
    r"|adobe premiere pro (video previews|preview files)|render files|transcoded media"
    r"|cacheclip|(proxy|optimized)media",
    re.IGNORECASE,
)
"""Folders that are hidden, or hold a system's bin, snapshots or previews, or an editing program's."""
PROXY_FOLDERS = {"proxy", "proxies", "sub"}
"""A file in one of these is left out only if its original exists. `NOT_FOOTAGE` leaves out whole folders."""
CLIP_FOLDERS = ("CLIP", "Clip", "VIDEO")
"""Where cameras keep their originals, beside a folder of proxies."""
PROXY_NAME = re.compile(r"(.+)[ _.-]proxy|(.*c\d{3,4}\w*)s0\d|lrv_(\d{8}_\d{6})_\d+_\d+")
ORIGINAL_NAME = re.compile(r"vid_(\d{8}_\d{6})_\d+_\d+")
"""The groups are what a proxy's name shares with its original's: an editing program's, Sony's, and Insta360's."""


class Folder(NamedTuple):
    path: str
    files: list[os.DirEntry[str]]
    has_subfolders: bool


def entries(
    root: Path, suffixes: Container[str], on_error: Callable[[OSError], None] | None = None
) -> Iterator[os.DirEntry[str]]:
    """Files below `root` with one of `suffixes`, in any case, a folder at a time. Links are followed."""
    for folder in folders(root, suffixes, on_error):
        yield from folder.files


def walk(root: Path, suffixes: Container[str], frame_folders: bool = False) -> Iterator[Path]:
    """The paths of `entries`, and with `frame_folders` the folders that hold only pictures."""
    for folder in folders(root, suffixes, None):
        yield from (Path(file.path) for file in folder.files)
        may_hold_frames = frame_folders and not folder.files and not folder.has_subfolders
        if may_hold_frames and any(entries(Path(folder.path), FRAME_SUFFIXES)):
            yield Path(folder.path)


def folders(root: Path, suffixes: Container[str], on_error: Callable[[OSError], None] | None) -> Iterator[Folder]:
    waiting = [str(root)]
    visited = set()
    while waiting:
        folder = waiting.pop()
        try:
            real_path = os.path.realpath(folder)
            if real_path in visited:
                continue
            visited.add(real_path)
            listed = _listed(folder)
        except OSError as error:
            if on_error:
                on_error(error)
            continue
        files, subfolders = [], []
        for entry in listed:
            try:
                if entry.is_file():
                    if _suffix(entry.name) in suffixes:
                        files.append(entry)
                elif entry.is_dir() and not NOT_FOOTAGE.fullmatch(entry.name):
                    subfolders.append(entry.path)
            except OSError:  # A link to itself, or into a closed folder.
                continue
        waiting += reversed(subfolders)
        yield Folder(folder, _without_proxies(folder, files), bool(subfolders))


def _listed(folder: str) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as listing:
        return sorted([entry for entry in listing if entry.name[0] != "."], key=operator.attrgetter("name"))


def _suffix(name: str) -> str:
    return name[name.rfind(".") :].lower()


def _stem(name: str) -> str:
    return folded(name[: name.rfind(".")])


def _without_proxies(folder: str, files: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """A proxy is left out only where its original is at hand: beside it, a folder up, or in a camera's clip folder."""
    parent, name = os.path.split(folder)
    in_proxy_folder = name.lower() in PROXY_FOLDERS
    if in_proxy_folder:
        places = [parent, *(os.path.join(parent, clips) for clips in CLIP_FOLDERS)]
        readable = [place for place in places if os.access(place, os.R_OK) and os.path.isdir(place)]
        originals = _original_names([entry for place in readable for entry in _listed(place)])
    elif re.search("proxy|lrv_", "/".join([file.name for file in files]).lower()):
        originals = _original_names(files)
    else:
        return files

    def is_proxy(stem: str) -> bool:
        if match := PROXY_NAME.fullmatch(stem):
            shared_part = next(group for group in match.groups() if group)
            return shared_part in originals
        return in_proxy_folder and stem in originals

    return [file for file in files if _suffix(file.name) not in VIDEO_SUFFIXES or not is_proxy(_stem(file.name))]


def _original_names(files: list[os.DirEntry[str]]) -> set[str]:
    """What the names of these videos' proxies would contain."""
    stems = {_stem(file.name) for file in files if _suffix(file.name) in VIDEO_SUFFIXES}
    return stems | {match[1] for stem in stems if (match := ORIGINAL_NAME.fullmatch(stem))}


def frame_files(folder: Path) -> list[Path]:
    """In the order of the numbers in their names."""
    visible = [file for file in folder.iterdir() if not file.name.startswith(".")]
    files = [file for file in visible if file.suffix.lower() in FRAME_SUFFIXES]
    return sorted(files, key=lambda file: ([int(number) for number in re.findall(r"\d+", file.stem)], file.name))
