# The built-in judgement of a run's changes, before they land. specjail.rego(5) describes the input.
package specjail.changes

# Paths that something runs without being asked to. specjail reads this table, and gives a change its `role`
# if it is one of these, lies below one, or is where a link of that name leads. Names count at any depth and
# in any case. It finds the roles that start with "git_" by reading each repository's configuration, and
# "environment" and "instructions" by what a file holds and where a link leads.
watched := {
	"policy": ["specjail.yaml"],
	"agent": [
		".claude/settings.json", ".claude/settings.local.json", ".claude",
		".gemini/settings.json", ".gemini",
		".codex/config.toml", ".codex/hooks.json", ".codex",
		".opencode/opencode.json", ".opencode/opencode.jsonc", ".opencode/plugin", ".opencode/plugins",
		".opencode/tool", ".opencode/tools", ".opencode",
		"opencode.json", "opencode.jsonc", "tui.json", "tui.jsonc",
		".agents/hooks.json", ".agents",
		".mcp.json",
		".cursor/mcp.json", ".cursor/hooks.json",
	],
	"direnv": [".envrc"],
	"editor": [
		".vscode/tasks.json", ".vscode/launch.json", ".vscode/settings.json", ".vscode/mcp.json",
		".zed/tasks.json", ".zed/settings.json", ".zed/debug.json",
		".idea/workspace.xml", ".idea/watcherTasks.xml", ".idea/startup.xml",
		".idea/runConfigurations", ".idea/tools",
		"*.code-workspace",
	],
}

held := {
	"git_hook": "is a git hook, or leads to one",
	"git_config": "changes a git setting that is not known to be harmless",
	"git_redirect": "points git at another directory",
	"git_script": "has commands that git runs when a rebase or cherry-pick continues",
	"git_waking": "makes a repository of files that are there already",
	"installation": "is part of the running specjail",
	"policy": "is specjail's policy",
	"agent": "is among an agent's settings",
	"direnv": "is run by direnv",
	"editor": "can make an editor run commands",
	"environment": "sets a variable that makes programs run other code, and that Gemini CLI would export",
	"instructions": "leads an agent's instructions to a file that is no document of the project",
}

deny contains {"path": change.path, "msg": held[role]} if {
	some change in input.changes
	role := change.role
	not change.allowed
	not change.known
	not is_harmless_deletion(change)
}

is_harmless_deletion(change) if {
	change.kind == "deleted"
	change.role in {"direnv", "editor"}
}

# The input has no secrets from files that git ignores.
deny contains {"path": secret.path, "msg": message} if {
	some secret in input.secrets
	not secret.allowed
	not secret.known
	not is_dependency(secret.path)
	not is_in_dependency(secret)
	message := concat("", ["gets a secret in line ", format_int(secret.line, 10), place(secret), ": ", secret.kind])
}

# For a secret in one of git's objects, `path` is the branch or the index that leads to it.
place(secret) := concat("", [" of ", secret.file, " in commit ", secret.commit]) if {
	secret.file
	secret.commit
} else := concat("", [" of the message of commit ", secret.commit]) if {
	secret.commit
} else := concat("", [" of the staged ", secret.file]) if {
	secret.file
} else := ""

is_in_dependency(secret) if is_dependency(secret.file)

# Packages ship keys for their own tests.
is_dependency(path) if {
	some part in split(path, "/")
	part in {"node_modules", "site-packages"}
}
