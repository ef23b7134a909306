# The built-in judgement of a command, before it runs. The jail is the boundary, not the command's text,
# so these rules only ask about two things that are seldom meant. specjail.rego(5) describes the input.
package specjail.command

downloaders := {"curl", "wget", "fetch"}

shells := {"sh", "bash", "dash", "zsh", "ksh", "ash", "mksh", "fish"}

ask contains "a download is piped into a shell" if {
	some command in input.commands
	command.name in shells
	some feeder in command.piped_from
	feeder in downloaders
	command.reads_script
}

# sh -c "$(curl …)", eval "$(curl …)", bash <(curl …), source <(curl …)
ask contains "a download is run by a shell" if {
	some command in input.commands
	some substituted in command.substitutions
	substituted in downloaders
	runs_substitution(command)
}

ask contains message if {
	some token in input.tokens
	message := concat("", ["the command's text holds a credential: ", token.kind])
}

runs_substitution(command) if {
	command.via != []
	is_substitution(command.argv[0])
}

runs_substitution(command) if {
	command.name in (shells | {"source", "."})
	operands := [word | some word in array.slice(command.argv, 1, 9); not startswith(word, "-")]
	startswith(operands[0], "<(")
}

is_substitution(word) if strings.any_prefix_match(word, ["$(", "`"])
