core_sources += files(
  'accounts.c',
  'expose.c',
  'jail_plan.c',
  'masks.c',
  'names.c',
  'planner.c',
  'rules.c',
  'view.c',
  'writable.c',
)
