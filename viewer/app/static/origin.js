// Where a function comes from, as terms and texts for the tooltip and the details.

/** As `module_name` in formats/query/selection.py: that library of wrappers is not a file. */
const moduleName = (path) => path === "I/O" ? path : path.split("/").at(-1)

export function origin({file, line, module}) {
  // For a wrapped call, OTF2 gives the library, such as "MPI", in place of a file.
  const library = file && !line && (file === module || !/[./]/.test(file) || file === "I/O")
  const home = module || (library && file)
  return [
    file && !library && ["Source", line ? `${file}:${line}` : file],
    home && ["Module", moduleName(home)],
  ].filter(Boolean)
}
