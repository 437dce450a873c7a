sources += files(
  'assets.c',
  'details.c',
  'flame_data.c',
  'overview.c',
  'page.c',
  'verdict.c',
  'workload.c',
)

sources += custom_target(
  input: [
    'files/age.js',
    'files/charts.js',
    'files/common.html',
    'files/flame.js',
    'files/frames.js',
    'files/icon.svg',
    'files/overview.html',
    'files/overview.js',
    'files/pages.css',
    'files/snapshot.html',
    'files/support.js',
    'files/workload.html',
  ],
  output: 'assets.inc',
  command: ['sh', files('embed.sh'), '@INPUT@'],
  capture: true,
)
