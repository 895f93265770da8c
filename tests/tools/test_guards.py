import pytest

from victor.runtime.assignment import Refusal
from victor.tools import edit_file, list_files, read_file, search_files, write_file

GUARDED = [
    ".env",
    ".env.local",
    "app/.ENV",
    "deploy/prod.env",
    ".npmrc",
    ".aws/credentials",
    "deploy/id_ed25519",
    ".git/config",
    "vendor/lib/.git",
    ".victor/project.db",
    "data/runs.db",
    "data/runs.db-wal",
    "data/runs.db-shm",
    "data/runs.db-locks/guard",
]
OPEN = [".github/ci.yml", ".gitignore", "data/runs.db-notes.md", "env.py", "other/runs.db"]
CALLS = [
    (read_file, {}),
    (list_files, {}),
    (search_files, {"pattern": "private"}),
    (write_file, {"content": "changed"}),
    (edit_file, {"old": "private", "new": "changed"}),
]


@pytest.fixture
def private(put, root):
    """Files that no tool may reach, and links to them."""
    files = [put(name, "private") for name in [*GUARDED, "../outside/a.txt", "../project2/a.txt"]]
    (root / "to_file").symlink_to("../outside/a.txt")
    (root / "to_folder").symlink_to("../outside")
    (root / "to_nothing").symlink_to("../outside/new.txt")
    (root / "to_env").symlink_to(".env")
    (root / "to_git").symlink_to(".git")
    (root / "to_store").symlink_to("data/runs.db")
    return files


def test_no_tool_reaches_a_guarded_or_outside_file(use, root, private):
    inside = [*GUARDED, "to_env", "to_git/config", "to_store", "app/../.env", ".git/hooks/new"]
    outside = ["../outside/a.txt", "../project2/a.txt", str(private[-1]), "to_file", "to_nothing"]
    outside += ["to_folder/a.txt", "to_folder/new.txt", "to_folder/../project2/a.txt"]
    for tool, args in CALLS:
        for path in inside + outside:
            with pytest.raises(Refusal, match="off limits" if path in inside else "outside"):
                use(tool, path=path, **args)
    assert {file.read_text() for file in private} == {"private"}
    assert [file.name for file in (root.parent / "outside").iterdir()] == ["a.txt"]


def test_a_link_loop_does_not_hide_a_link_that_leads_outside(use, root, private):
    (root / "loop").symlink_to("loop")
    with pytest.raises(Refusal):
        use(read_file, path="loop/../to_file")


@pytest.mark.usefixtures("private")
def test_list_and_search_show_only_open_files(use, put):
    for name in OPEN:
        put(name)
    assert use(list_files).split() == OPEN
    assert use(search_files, pattern="private") == "[No matches.]"
    assert use(list_files, glob=".env*") == "[No files.]"


def test_an_env_file_that_is_a_link_stays_closed(use, put, root):
    put("settings")
    (root / ".env").symlink_to("settings")
    with pytest.raises(Refusal, match="off limits"):
        use(read_file, path=".env")


def test_links_and_absolute_paths_inside_the_workspace_work(use, put, root):
    file = put("docs/a.md")
    (root / "link.md").symlink_to("docs/a.md")
    assert use(edit_file, path="link.md", old="text", new="new") == "Changed docs/a.md."
    assert (root / "link.md").is_symlink()
    assert use(read_file, path=str(file)) == "1\tnew"
    assert use(list_files).split() == ["docs/a.md", "link.md"]


def test_a_workspace_may_itself_lie_beside_the_store(use, put, root, config):
    put(".victor/.gitignore", "*")
    put(".victor/spaces/coder/a.txt")
    put(".victor/spaces/coder/.git", "gitdir: elsewhere")
    config["configurable"] = {
        "workspace": str(root / ".victor/spaces/coder"),
        "victor_store": str(root / ".victor/project.db"),
    }
    use(write_file, path="b.txt", content="b")
    assert use(list_files).split() == ["a.txt", "b.txt"]
    with pytest.raises(Refusal, match="outside"):
        use(read_file, path="../../project.db")
