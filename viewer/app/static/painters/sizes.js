// Where a row's levels lie.

export const LEVEL = 18  // Pixels in a line of a row.

/** The top of a level. The first `skip` of a row's levels are left out. */
export const levelTop = (row, level) => row.top + row.painter.HEAD + (level - row.skip) * LEVEL

export const showsLevel = (row, level) => level >= row.skip && level < row.skip + row.shown
