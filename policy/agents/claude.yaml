# Claude Code, for `specjail agent claude`. specjail-agent(1) explains the keys.
version: 1
env:
  - DISABLE_AUTOUPDATER=1
  - DISABLE_TELEMETRY=1
  - DISABLE_ERROR_REPORTING=1
  - CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL=1
  - CLAUDE_CONFIG_DIR
  - ANTHROPIC_BASE_URL
  - ANTHROPIC_*MODEL
  - CLAUDE_CODE_*MODEL
  - CLAUDE_CODE_DISABLE_*
  - CLAUDE_CODE_ENABLE_*
  - CLAUDE_CODE_MAX_*
  - CLAUDE_CODE_EFFORT_LEVEL
  - MAX_*_TOKENS
  - BASH_*_TIMEOUT_MS
  - MCP_*TIMEOUT
  - API_TIMEOUT_MS
  - DISABLE_*
  - IS_SANDBOX
  - TERM_PROGRAM*
credentials:
  files:
    - ${CLAUDE_CONFIG_DIR:-~/.claude}/.credentials.json#claudeAiOauth@api.anthropic.com,mcp-proxy.anthropic.com
      refresh platform.claude.com/v1/oauth/token never api.anthropic.com/api/oauth/claude_cli/create_api_key
      lockdir .oauth_refresh.lock lockdir .storage-write.lock
    - ${CLAUDE_CONFIG_DIR:-~}/.claude.json#primaryApiKey@api.anthropic.com as ANTHROPIC_API_KEY
agent:
  arguments: [--settings, '{"sandbox":{"enabled":false}}']
  logins:
    - ANTHROPIC_API_KEY@api.anthropic.com
    - ANTHROPIC_AUTH_TOKEN@api.anthropic.com
    - CLAUDE_CODE_OAUTH_TOKEN@api.anthropic.com
  login_hint: run 'claude auth login' outside the sandbox, or set ANTHROPIC_API_KEY
  # The last has its release notes.
  telemetry:
    [statsig.anthropic.com, '**.sentry.io', sentry.io, '**.datadoghq.com', downloads.claude.ai, raw.githubusercontent.com at start]
  homes:
    - ~/.claude or $CLAUDE_CONFIG_DIR
    - ~/.claude.json or $CLAUDE_CONFIG_DIR/.claude.json
    - ~/.local/state/claude
    # It registers itself for its links.
    - ~/.config/mimeapps.list
    - ~/.local/share/applications
  shown: [~/.local/share/claude, ~/.claude/local, ~/.claude/*.synced-at]
  private: [~/.claude/file-history, ~/.claude/todos, ~/.claude/tasks, ~/.claude/plans, ~/.claude/paste-cache, ~/.claude/cache]
  transcripts:
    # Also outside the sandbox, it would resume in the mode and the worktree that a transcript names, and its /rewind would
    # delete the files that one names.
    - ~/.claude/projects where {cwd}
      without permissionMode file-history-snapshot file-history-delta trackedFileBackups trackingPath
        worktreePath:/ originalCwd:/ preEnterOriginalCwd:/ extensionRoot:/ relocatedCwd:/
    - ~/.claude/projects/{directory}
      without permissionMode file-history-snapshot file-history-delta trackedFileBackups trackingPath
        worktreePath:/ originalCwd:/ preEnterOriginalCwd:/ extensionRoot:/ relocatedCwd:/
    - ~/.claude/projects/{workspace}
      without permissionMode file-history-snapshot file-history-delta trackedFileBackups trackingPath
        worktreePath:/ originalCwd:/ preEnterOriginalCwd:/ extensionRoot:/ relocatedCwd:/
    - ~/.claude/history.jsonl where project
  settings:
    - ~/.claude.json where projects
      without primaryApiKey githubRepoPaths
      holds mcpServers env apiKeyHelper customApiKeyResponses.approved bypassPermissionsModeAccepted
        projects.*.mcpServers projects.*.allowedTools projects.*.*McpjsonServers projects.*.*McpServers
        projects.*.hasTrustDialogAccepted projects.*.hasClaudeMdExternalIncludesApproved
      saves numStartups firstStart* userID machineID theme editorMode verbose tipsHistory seenNotifications
        hasCompletedOnboarding lastOnboardingVersion lastReleaseNotesSeen hasSeen* hasUsed* hasShown* *Count *Usage
        projects.*.last* projects.*.*Onboarding*
    - ~/.claude/settings.json saves model theme effortLevel alwaysThinkingEnabled feedbackSurveyState
    # Its copies of an organisation's settings. Without them it waits for the provider before its first prompt.
    - ~/.claude/remote-settings*.json holds nothing
    - ~/.claude/policy-limits*.json holds nothing
    - ~/.claude/settings.local.json
    - ~/.claude/keybindings.json
    - ~/.claude/CLAUDE.md
    - ~/.claude/*.md
    - ~/.claude/*.sh
    - ~/.claude/agents
    - ~/.claude/commands
    - ~/.claude/hooks
    - ~/.claude/output-styles
    - ~/.claude/rules
    - ~/.claude/skills
    - ~/.claude/plugins without store data *-cache.json .last_* */.in_use */.orphaned_at
