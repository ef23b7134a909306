core_sources += files(
  'agent_view.c',
  'config_files.c',
  'etc.c',
  'expose.c',
  'git_signing.c',
  'hard_links.c',
  'jail_plan.c',
  'masks.c',
  'planner.c',
  'pnpm.c',
  'view.c',
  'writable.c',
)
