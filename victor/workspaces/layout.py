"""Where one run keeps its files, and how that place is made from the user's folder."""

import os
import re
import shutil
import socket
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from victor.environment import ENV_FILE
from victor.journal.records import Data
from victor.workspaces.git import Git, WorkspaceError, file_errors, slug, terminated
from victor.workspaces.history import History, git_path, link_or_copy, object_format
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
    """The snapshot of `top`, against which all work is offered."""
    start: str = ""
    """In a follow-up, `base` with the work that the last run left and the user did not apply."""
    replaced: tuple[str, ...] = ()
    """The files of `start` in which a command undid what the user had not committed."""
    head: str = ""
    """The user's commit, if there is one."""
    checkout: str = ""
    """The commit with the files of `base` that a member's git starts at, if it has a git."""

    @property
    def first(self) -> str:
        """The snapshot from which all work starts."""
        return self.start or self.base

    @property
    def origin(self) -> Path:
        """The user's folder."""
        return Path(self.top, self.subfolder)

    @property
    def snapshots(self) -> Snapshots:
        return Snapshots(Path(self.home, "snapshots"))

    @property
    def history(self) -> History | None:
        has_git = self.head or self.checkout
        return History(Path(self.home, "history"), self.snapshots) if has_git else None

    def beside(self, store: Path | None) -> "WorkspaceLayout":
        """This layout in the project that holds `store`, if that was copied or moved with it."""
        if store and Path(self.home).is_relative_to(self.top):
            way = Path(self.home).relative_to(self.top)
            for top in store.resolve().parents:
                if (top / way).is_dir():
                    return replace(self, top=str(top), home=str(top / way))
                if (top / ".git").is_dir():
                    break
        return self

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
            if history := self.history:
                shutil.copytree(history.path, home / "history", False, unshared, link_or_copy)
                _fence(home)
            return copy


def create_layout(
    root: Path, directory: Path, run: str, ignore: Sequence[str], store: Path | None
) -> WorkspaceLayout:
    """Take the first snapshot: what the user sees now. Their repository is only read."""
    Git(root).check_version()
    repository = repository_of(root)
    top = repository or root
    user = Git(top) if repository else None
    head = user.text("rev-parse", "-q", "--verify", "HEAD", may_fail=True) if user else ""
    own = [_pattern(directory, top, "/"), _pattern(store, top, ""), _pattern(store, top, "-*")]
    with _new_home(directory, run) as home:
        snapshots = Snapshots(home / "snapshots")
        patterns = os.fsencode(terminated(IGNORED, "\n"))
        users = _ignored_by_user(user) if user else []
        hashing = object_format(user) if user and head else "sha1"
        snapshots.create(b"\n".join([*users, patterns]), [*ignore, *own], hashing)
        history = History(home / "history", snapshots)
        with snapshots.scratch_index(top) as index:
            files = sizes(top, listing(user or index.git, "--cached", snapshots.ignoring()))
            _check_size(top, files)
            if user and head:  # A file that is as it was committed then needs no object of its own.
                history.copy_objects(user)
            private = _private(files, ignore)
            index.record([path for path in files if path not in private])
            tree = index.git.text("write-tree")
            if head and private:
                tree = snapshots.copy_paths(tree, head, private)
            base = snapshots.commit(tree, "start")
        checkout = ""
        # A member's git commands would otherwise find the repository around its folder.
        if user or Git(home).text("rev-parse", "--git-dir", may_fail=True):
            checkout = history.check_out(user, head, base)
            _fence(home)
        return WorkspaceLayout(
            home=str(home),
            host=socket.gethostname(),
            top=str(top),
            subfolder=str(root.relative_to(top)),
            base=base,
            head=head,
            checkout=checkout,
        )


def _private(paths: Iterable[str], ignore: Sequence[str]) -> set[str]:
    """The `.env` files, of which a copy gets only what is committed, unless `ignore` negates them.

    Hiding them in the copy would not do, since its git shows whatever it was given.
    """
    wanted = [f"*/{rule[1:].lstrip('/')}" for rule in ignore if rule.startswith("!")]
    named = (path for path in paths if ENV_FILE.fullmatch(path.rpartition("/")[2]))
    return {path for path in named if not any(fnmatchcase(f"/{path}", x) for x in wanted)}


def _fence(home: Path) -> None:
    """Git stops at this broken link if a member deletes its `.git`, and never finds the user's."""
    (home / ".git").write_text("gitdir: none\n")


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


def repository_of(root: Path) -> Path | None:
    """A folder is outside git if its repository ignores it, or is the whole home folder.

    Raises `WorkspaceError` if git refuses the repository, as it does one of another user.
    """
    git = Git(root)
    try:
        top = git.text("rev-parse", "--show-toplevel")
    except WorkspaceError as error:
        if "not a git repository" in str(error):
            return None
        raise
    is_apart = Path(top) == Path.home().resolve() or git.text("check-ignore", ".", may_fail=True)
    return None if is_apart and Path(top) != root else Path(top)


def _pattern(path: Path | None, top: Path, ending: str) -> str:
    if path is None or not path.is_relative_to(top):
        return ""
    return "/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", path.relative_to(top).as_posix()) + ending


def _ignored_by_user(git: Git) -> list[bytes]:
    """The ignore rules that are not in the tree, and so would not reach a member's folder."""
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git", "ignore")
    files = (
        git.folder / git.text("config", "--path", f"--default={default}", "core.excludesFile"),
        git_path(git, "info/exclude"),
    )
    return [file.read_bytes() for file in files if file.is_file()]


def _check_size(top: Path, files: dict[str, int]) -> None:
    if len(files) > MOST_FILES or sum(files.values()) > MOST_BYTES:
        raise WorkspaceError(
            f"{top} holds {len(files):,} files of {sum(files.values()):,} bytes, and a workspace "
            f"takes at most {MOST_FILES:,} files and {MOST_BYTES:,} bytes. Ignore what the team "
            "does not need, or name a smaller folder."
        )
