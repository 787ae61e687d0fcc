"""Installs the last commit in fresh environments, outside the checkout, and uses it there.

light: the serving install's size, and routing and serving with it.
wheel, git: the three tutorials.
"""

import os
import subprocess
import sys
from pathlib import Path

from service_rig import Rig, arguments, open_rig, read_texts

ROOT = Path(__file__).resolve().parent.parent
TORCH = "torch==2.13.0"


def environment(rig: Rig, *installs: list[object]) -> Path:
    subprocess.run([sys.executable, "-m", "venv", place := rig.path("venv")], check=True)
    for install in installs:
        subprocess.run(
            [place / "bin/pip", "install", "--quiet", *map(str, install)], check=True, cwd=rig.folder
        )
    return place


def light(rig: Rig, wheel: Path, router: Path, text: str) -> None:
    place = environment(rig, ["--no-compile", "-r", ROOT / "requirements/serving.txt"], ["--no-deps", wheel])
    program = place / "bin/triage"
    routed = subprocess.run(
        [program, "route", router, "--text", text], capture_output=True, text=True, check=True
    )
    client = rig.client(rig.run([program, "serve", router, "--port", 0, "--data", rig.path("data")]))
    client.post("/v1/messages", json={"text": text}).raise_for_status()
    (served,) = client.get("/v1/results?wait=30").json()["results"]
    refused = subprocess.run([program, "demo", "--fast"], capture_output=True, text=True)
    size = sum(file.lstat().st_size for file in place.rglob("*")) / 1e6
    print(
        f"light: {size:.0f} MB after use\n{routed.stdout[:150]}\n{served['status']}\n{refused.stderr[-200:]}",
        flush=True,
    )


def tutorials(rig: Rig, source: object) -> None:
    programs = {"TRIAGE_TEST_PROGRAMS": str(environment(rig, [TORCH], [source]) / "bin")}
    subprocess.run(
        [sys.executable, "-m", "pytest", ROOT / "tests/test_tutorials.py"],
        env=os.environ | programs,
        check=True,
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "--only", nargs="+", choices=["light", "wheel", "git"], default=["light", "wheel", "git"]
    )
    asked = parser.parse_args()
    commit = subprocess.check_output(["git", "-C", ROOT, "rev-parse", "HEAD"], text=True).strip()
    url = f"git+{ROOT.as_uri()}@{commit}"
    with open_rig() as rig:
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "-w", rig.folder, url], check=True
        )
        (wheel,) = rig.folder.glob("*.whl")
        if "light" in asked.only:
            light(rig, wheel, asked.router.resolve(), read_texts(asked.data)[0])
        for source in [wheel] * ("wheel" in asked.only) + [url] * ("git" in asked.only):
            tutorials(rig, source)


if __name__ == "__main__":
    main()
