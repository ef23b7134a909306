core_sources += files(
  'config_files.c',
  'etc.c',
  'expose.c',
  'git_signing.c',
  'hard_links.c',
  'jail_plan.c',
  'login_copies.c',
  'masks.c',
  'planner.c',
  'pnpm.c',
  'view.c',
  'writable.c',
)
