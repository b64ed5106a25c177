// Tells when the file on show has been replaced. The server's half is replaceable.py.

import {byId} from "./dom.js"

const PAUSE = 500  // ms between an answer and the next question.

export function watchFile(openChannel) {
  const banner = byId("replaced")
  let used = false
  for (const name of ["pointerdown", "keydown", "wheel"]) addEventListener(name, () => used = true, true)
  // The address holds indices into the earlier run, and a change to that part alone would load nothing.
  const reload = () => {
    history.replaceState(null, "", location.pathname)
    location.reload()
  }
  banner.lastChild.addEventListener("click", reload)
  const channel = openChannel("file", ({news, ready}) => {
    if (news !== null) {
      if (ready && !used) return reload()
      banner.firstChild.textContent = `${news} This page shows the earlier run.`
      banner.lastChild.hidden = !ready
      banner.hidden = false
    }
    setTimeout(() => channel.ask({}), PAUSE)
  })
  channel.ask({})
}
