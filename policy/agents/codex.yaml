# Codex, for `specjail agent codex`. specjail-agent(1) explains the keys.
version: 1
env: [CODEX_HOME, OPENAI_BASE_URL, OPENAI_ORGANIZATION, OPENAI_PROJECT, RUST_LOG, TERM_PROGRAM*]
credentials:
  files:
    - ${CODEX_HOME:-~/.codex}/auth.json#tokens@chatgpt.com refresh auth.openai.com/oauth/token flock auth.lock flock auth.json.lock
    - ${CODEX_HOME:-~/.codex}/auth.json#OPENAI_API_KEY@api.openai.com
agent:
  arguments: [-c, 'sandbox_mode="danger-full-access"', -c, check_for_update_on_startup=false, -c, analytics.enabled=false]
  logins: [CODEX_API_KEY@api.openai.com, OPENAI_API_KEY@api.openai.com]
  login_hint: run 'codex login' outside the sandbox, or set CODEX_API_KEY
  # The last four have its catalogues of models and plugins, and its announcements.
  telemetry:
    [ab.chatgpt.com, '**.sentry.io', chatgpt.com, github.com at start, api.github.com at start, raw.githubusercontent.com at start]
  homes: [~/.codex or $CODEX_HOME]
  shown: [~/.codex/packages]
  transcripts:
    # It would resume with the sandbox, approvals and directories that these name, also outside the sandbox. Its
    # parser also takes a number for a record's type, and a list for its members.
    - ~/.codex/sessions where cwd
      without turn_context thread_settings_applied thread_settings payload:[ approval_policy sandbox_policy
        permission_profile active_permission_profile runtime_workspace_roots workspace_roots
    - ~/.codex/history.jsonl where cwd
    - ~/.codex/session_index.jsonl where cwd
  settings:
    - ~/.codex/config.toml
      saves model model_reasoning_effort tui.theme tui.screen_reader_detection_done tui.model_availability_nux.*
        notice.model_migrations.* notice.hide_*migration* notice.hide_rate_limit_model_nudge
    - ~/.codex/*.config.toml
    - ~/.codex/hooks.json
    - ~/.codex/.env
    - ~/.codex/AGENTS.md
    - ~/.codex/AGENTS.override.md
    - ~/.codex/agents
    - ~/.codex/prompts
    - ~/.codex/rules
    - ~/.codex/plugins
    - ~/.codex/skills without .system
    - ~/.agents
