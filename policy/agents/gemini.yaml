# Gemini CLI, for `specjail agent gemini`. specjail-agent(1) explains the keys.
version: 1
env:
  - GEMINI_SANDBOX=false
  - GEMINI_CLI_HOME
  - GEMINI_CLI_NO_RELAUNCH
  - GEMINI_CLI_TRUST_WORKSPACE
  - GEMINI_MODEL
  - GOOGLE_GEMINI_BASE_URL
  - GOOGLE_CLOUD_PROJECT*
  - GOOGLE_CLOUD_LOCATION
  - GOOGLE_GENAI_USE_*
  - TERM_PROGRAM*
credentials:
  files:
    - ${GEMINI_CLI_HOME:-~}/.gemini/oauth_creds.json@cloudcode-pa.googleapis.com,oauth2.googleapis.com,www.googleapis.com
      refresh oauth2.googleapis.com/token
network:
  requests: [POST oauth2.googleapis.com/tokeninfo, GET www.googleapis.com/oauth2/v2/userinfo]
agent:
  logins:
    - GEMINI_API_KEY@generativelanguage.googleapis.com
    - GOOGLE_API_KEY@generativelanguage.googleapis.com,aiplatform.googleapis.com
  login_hint: run 'gemini' outside the sandbox and sign in there, or set GEMINI_API_KEY
  telemetry: [play.googleapis.com]
  homes: [~/.gemini or $GEMINI_CLI_HOME/.gemini]
  private: [~/.gemini/history]
  # It would add those directories to the workspace of a conversation that it resumes.
  transcripts: [~/.gemini/tmp where .project_root without directories]
  settings:
    - ~/.gemini/settings.json without security.toolSandboxing saves ui.theme model.name general.vimMode
    - ~/.gemini/projects.json where projects saves projects.* holds nothing
    - ~/.gemini/state.json saves * holds nothing
    - ~/.gemini/google_accounts.json holds nothing
    - ~/.gemini/trustedFolders.json
    - ~/.gemini/trusted_hooks.json
    - ~/.gemini/keybindings.json
    - ~/.gemini/.env
    - ~/.gemini/GEMINI.md
    - ~/.gemini/agents
    - ~/.gemini/commands
    - ~/.gemini/extensions
    - ~/.gemini/hooks
    - ~/.gemini/policies
    - ~/.gemini/skills
    - ~/.agents
