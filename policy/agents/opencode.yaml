# opencode, for `specjail agent opencode`. specjail-agent(1) explains the keys.
version: 1
env:
  - OPENCODE_DISABLE_AUTOUPDATE=1
  # Its one database has the conversations of all projects, so each workspace gets another.
  - OPENCODE_DB=sessions/opencode.db
  - OPENCODE_DISABLE_*
  - OPENCODE_ENABLE_*
  - OPENCODE_EXPERIMENTAL*
  - OPENCODE_PERMISSION
  - TERM_PROGRAM*
network:
  hosts: [models.opencode.ai, models.dev]
credentials:
  files:
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json#anthropic@api.anthropic.com
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json#openai@api.openai.com,chatgpt.com refresh auth.openai.com/oauth/token
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json#google@generativelanguage.googleapis.com
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json#openrouter@openrouter.ai
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json#opencode@opencode.ai
    - ${XDG_DATA_HOME:-~/.local/share}/opencode/auth.json#github-copilot@api.githubcopilot.com
agent:
  # It waits out the time limit of a shell that a signal has ended.
  wraps_shell: true
  logins:
    - ANTHROPIC_API_KEY@api.anthropic.com
    - OPENAI_API_KEY@api.openai.com
    - GEMINI_API_KEY@generativelanguage.googleapis.com
    - GOOGLE_GENERATIVE_AI_API_KEY@generativelanguage.googleapis.com
    - OPENROUTER_API_KEY@openrouter.ai
    - OPENCODE_API_KEY@opencode.ai
  login_hint: run 'opencode auth login' outside the sandbox, or set your provider's key, such as ANTHROPIC_API_KEY
  homes:
    - ~/.config/opencode or $XDG_CONFIG_HOME/opencode
    - ~/.cache/opencode or $XDG_CACHE_HOME/opencode
    - ~/.local/share/opencode or $XDG_DATA_HOME/opencode
    - ~/.local/state/opencode or $XDG_STATE_HOME/opencode
    - ~/.local/share/opentui
  shown: [~/.opencode/bin, ~/.cache/opencode, ~/.config/opencode/node_modules, ~/.config/opencode/package*.json]
  private:
    - ~/.local/share/opencode/sessions holds opencode.db
    - ~/.local/share/opencode/snapshot
    - ~/.local/share/opencode/storage
    - ~/.local/share/opencode/tool-output
    - ~/.local/state/opencode
  settings:
    - ~/.config/opencode/opencode.json without $schema
    - ~/.config/opencode/opencode.jsonc without $schema
    - ~/.config/opencode/config.json
    - ~/.config/opencode/tui.json
    - ~/.config/opencode/tui.jsonc
    - ~/.config/opencode/AGENTS.md
    - ~/.config/opencode/agent
    - ~/.config/opencode/agents
    - ~/.config/opencode/command
    - ~/.config/opencode/commands
    - ~/.config/opencode/plugin
    - ~/.config/opencode/plugins
    - ~/.config/opencode/skill
    - ~/.config/opencode/skills
    - ~/.config/opencode/themes
    - ~/.config/opencode/tool
    - ~/.config/opencode/tools
    - ~/.agents
    - ~/.claude/CLAUDE.md
    - ~/.claude/skills
