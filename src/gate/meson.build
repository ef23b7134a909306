core_sources += files(
  'answers.c',
  'call.c',
  'call_input.c',
  'commands.c',
  'effects.c',
  'gate.c',
  'leaks.c',
  'secrets.c',
  'shell_grammar.c',
  'shell_words.c',
  'user_rego.c',
)
