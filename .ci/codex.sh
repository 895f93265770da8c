# Sourced by .ci/run: puts a pinned Codex on PATH, for the one test that drives a real agent.
# It needs Node 22, and Debian's may be older than that.

codex=$root/.venv-codex
PATH=$codex/node_modules/.bin:$codex/node/bin:$PATH
if ! node -e 'process.exit(+(parseInt(process.versions.node) < 22))' 2>/dev/null; then
    micromamba create --quiet --yes --prefix "$codex/node" --channel conda-forge nodejs=22
    hash -r
fi
npm install --silent --no-audit --no-fund --no-package-lock --no-update-notifier \
    --prefix "$codex" @agentclientprotocol/codex-acp@2.14.1 @openai/codex@0.177.4
