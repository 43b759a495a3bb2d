"""Build the site in build/docs/site. A broken link or anchor fails the build."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

from scripts.docs import pages, reference

HERE = Path(__file__).resolve().parent
WORK = pages.ROOT / "build" / "docs"


def main() -> None:
    shutil.rmtree(WORK, ignore_errors=True)
    source = WORK / "source"
    pages.stage(pages.ROOT, source)
    shutil.copy(HERE / "style.css", source)
    navigation = [
        {"Home": "index.md"},
        {"Manual": pages.manual(pages.ROOT)},
        {"Reference": reference.stage(source)},
    ]
    # JSON is YAML too.
    config = (HERE / "config.yml").read_text("utf-8") + f"nav: {json.dumps(navigation)}\n"
    (WORK / "mkdocs.yml").write_text(config, "utf-8")
    build = [sys.executable, "-m", "zensical", "build", "--strict", "-f", WORK / "mkdocs.yml"]
    if status := subprocess.run(build, cwd=WORK, check=False).returncode:
        sys.exit(status)
    print(f"Open {WORK / 'site' / 'index.html'}")


if __name__ == "__main__":
    main()
