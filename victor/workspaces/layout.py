"""Where one run keeps its files, and how that place is made from the user's folder."""

import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from msgspec.structs import replace

from victor.journal.records import Data
from victor.workspaces.git import Git, WorkspaceError, file_errors, slug, terminated
from victor.workspaces.snapshots import Snapshots, listing, sizes

MOST_FILES = 500_000
MOST_BYTES = 10 * 10**9
CACHES = (".venv/", "node_modules/", "__pycache__/", ".DS_Store")
IGNORED = (".victor/", ".env", ".env.*", "!.env.example", *CACHES)


class WorkspaceLayout(Data, frozen=True, kw_only=True):
    home: str
    host: str
    top: str
    """The user's folder, or the top of the repository that it lies in."""
    subfolder: str = ""
    """The way from `top` to the user's folder."""
    base: str
    """The snapshot of `top` from which all work starts."""
    head: str = ""
    """The user's commit, if there is one."""

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(Path(self.home, "snapshots"))

    @property
    def history(self) -> Path:
        """A clone of the user's repository, so that a member's git commands stay out of theirs."""
        return Path(self.home, "history")

    def is_visible(self) -> bool:
        return self.snapshots.ignore_file.is_file()

    def check_visible(self) -> None:
        if not self.is_visible():
            raise WorkspaceError(
                f"This run's workspace is at {self.home} on {self.host}, and cannot be seen from "
                "here. Go on where it is, or put it back."
            )

    def copy_for(self, run: str) -> "WorkspaceLayout":
        """The same snapshots for another run, which outlive these."""
        self.check_visible()
        with _new_home(Path(self.home).parent, run) as home:
            copy = replace(self, home=str(home))
            unshared = shutil.ignore_patterns("applied", "worktrees", "tmp_*", "*.lock")
            shutil.copytree(self.snapshots.path, copy.snapshots.path, ignore=unshared)
            if self.head:
                shutil.copytree(self.history, copy.history, ignore=unshared)
            return copy


def create_layout(
    root: Path, directory: Path, run: str, ignore: Sequence[str], store: Path | None
) -> WorkspaceLayout:
    """Take the first snapshot: what the user sees now. Their repository is only read."""
    Git(root).check_version()
    repository = _repository_of(root)
    top = repository or root
    own = [_pattern(directory, top, "/"), _pattern(store, top, ""), _pattern(store, top, "-*")]
    with _new_home(directory, run) as home:
        snapshots = Snapshots(home / "snapshots")
        patterns = os.fsencode(terminated(IGNORED, "\n"))
        users = _ignored_by_user(top) if repository else []
        snapshots.create(b"\n".join([*users, patterns]), [*ignore, *own])
        with snapshots.scratch_index(top) as index:
            git = Git(top) if repository else index.git
            files = sizes(top, listing(git, "--cached", snapshots.ignoring()))
            _check_size(top, files)
            index.record(list(files))
            base = snapshots.commit(index.git.text("write-tree"), "start")
        head = git.text("rev-parse", "-q", "--verify", "HEAD", may_fail=True) if repository else ""
        subfolder, host = str(root.relative_to(top)), socket.gethostname()
        layout = WorkspaceLayout(
            home=str(home), host=host, top=str(top), subfolder=subfolder, base=base, head=head
        )
        if head:
            _clone(top, layout.history)
        return layout


@contextmanager
def _new_home(directory: Path, run: str) -> Iterator[Path]:
    with file_errors():
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A caller may name its runs, so two stores can hold the same name.
        home = Path(tempfile.mkdtemp(prefix=f"{slug(run)}-", dir=directory))
        try:
            (home / ".gitignore").write_text("*\n")
            yield home
        except BaseException:
            shutil.rmtree(home)
            raise


def _repository_of(root: Path) -> Path | None:
    """A folder is outside git if its repository ignores it, or is the whole home folder."""
    git = Git(root)
    top = git.text("rev-parse", "--show-toplevel", may_fail=True)
    if not top:
        return None
    is_apart = Path(top) == Path.home().resolve() or git.text("check-ignore", ".", may_fail=True)
    return None if is_apart and Path(top) != root else Path(top)


def _pattern(path: Path | None, top: Path, ending: str) -> str:
    if path is None or not path.is_relative_to(top):
        return ""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.relative_to(top).as_posix()) + ending


def _ignored_by_user(top: Path) -> list[bytes]:
    """The ignore rules that are not in the tree, and so would not reach a member's folder."""
    git = Git(top)
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    files = (
        top / git.text("config", "--path", f"--default={default}", "core.excludesFile"),
        top / git.text("rev-parse", "--git-path", "info/exclude"),
    )
    return [file.read_bytes() for file in files if file.is_file()]


def _check_size(top: Path, files: dict[str, int]) -> None:
    if len(files) > MOST_FILES or sum(files.values()) > MOST_BYTES:
        raise WorkspaceError(
            f"{top} holds {len(files):,} files of {sum(files.values()):,} bytes, and a workspace "
            f"takes at most {MOST_FILES:,} files and {MOST_BYTES:,} bytes. Ignore what the team "
            "does not need, or name a smaller folder."
        )


def _clone(top: Path, history: Path) -> None:
    Git(top).run("clone", "--mirror", "--shared", "--template=", top, history)
    # With its remote, a member's `git push` would overwrite the user's branches.
    git = Git(history.parent, {"GIT_DIR": str(history)})
    git.run("config", "--remove-section", f"remote.{git.text('remote').splitlines()[0]}")
