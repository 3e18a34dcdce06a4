import shutil
import threading
from types import SimpleNamespace

import httpx
import pytest
from mamba_vmr.search.web.server import listen, server_of
from support.footage import ball, small_library
from support.videos import encode, ffmpeg

MARKUP = "<img src=x onerror=alert(1)>"
TONE = ["-f", "lavfi", "-i", "sine", "-shortest"]


@pytest.fixture(scope="package")
def served(sample, tmp_path_factory):
    """A server in this process: two files of one name, one that is converted, one that is repackaged, a broken one."""
    folder, cartoons = tmp_path_factory.mktemp("footage"), sorted(sample.glob("videos/*.mp4"))
    for day, cartoon in zip(("monday", "tuesday"), cartoons, strict=False):
        (folder / day / "card").mkdir(parents=True)
        shutil.copy(cartoon, folder / day / "card/clip.mp4")
    ffmpeg("-stream_loop", 2, "-i", cartoons[2], *TONE, "-c:v", "mpeg4", "-q:v", 4, folder / f"{MARKUP}.avi")
    cues = "1\n00:00:09,000 --> 00:00:12,000\nThe invoice is overdue &lt;script&gt;\n\n"
    (folder / f"{MARKUP}.srt").write_text(cues + "2\n00:00:40,000 --> 00:00:42,000\nPass the marmalade.\n")
    numbered = encode(tmp_path_factory.mktemp("numbered") / "numbered.mp4", "-g", 20, frames=200)
    ffmpeg("-i", numbered, *TONE, "-c:v", "copy", "-c:a", "ac3", folder / "broadcast.mkv")
    (folder / "broken.mp4").write_text("not a video")
    library = small_library(tmp_path_factory.mktemp("index"))
    library.add(folder)
    server = server_of(library, token := "a-token")
    with listen(0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=f"{url}/api", headers=headers, timeout=120, trust_env=False) as api:
            ids = {
                hit["video"].removeprefix(f"{folder}/"): hit["video_id"] for hit in api.get("search?q=a&top=99").json()
            }
            ids["converted"] = ids[f"{MARKUP}.avi"]
            yield SimpleNamespace(url=url, token=token, api=api, folder=folder, library=library, ids=ids, markup=MARKUP)
        server.should_exit = True
        thread.join()


@pytest.fixture
def red_ball(served):
    """A video that a test may overwrite or delete."""
    (video := served.folder / "ball.mp4").write_bytes(ball("red", 4))
    served.library.add()
    yield video
    video.unlink(missing_ok=True)
    served.library.add()
