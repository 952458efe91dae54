// Client-side behaviour: switching tabs, updating the URL, and recovering from a lost connection.
const explorer = {
  query: location.search,

  showTab(activeIndex) {
    document.querySelectorAll("section").forEach((section, index) => (section.hidden = index != activeIndex))
  },

  // Throttled: browsers limit the rate of history.replaceState, and a drag would exceed it.
  setQuery(query) {
    this.query = query
    this.urlTimer ??= setTimeout(() => this.writeUrl(), 350)
  },

  writeUrl() {
    this.urlTimer = null
    history.replaceState(null, "", location.pathname + this.query)
  },

  // The server discards a session soon after its socket closes. The URL holds the state, so a reload restores it.
  async recover() {
    const main = document.querySelector("main"), notice = document.getElementById("offline")
    if (main.inert) return
    main.inert = true
    this.writeUrl()
    notice.querySelector("code").textContent = `--open '${location.search || "?"}'`
    const sleep = () => new Promise((resolve) => setTimeout(resolve, 1000))
    const getStatus = () => fetch("static/js/bokeh.min.js", {method: "HEAD", cache: "no-store"}).then((it) => it.status, () => 0)
    for (let status; (status = await getStatus()) != 200; await sleep()) {
      notice.hidden = false
      if (status == 403) { // a new server on this port has another key
        notice.querySelectorAll("p").forEach((paragraph) => (paragraph.hidden = !paragraph.hidden))
        return
      }
    }
    if (!Bokeh.documents.length) await sleep() // avoids a tight reload loop if the socket never opens
    location.reload()
  },
}

// Bokeh has no event for a socket that fails before the first response.
addEventListener("unhandledrejection", (event) => /websocket/i.test(event.reason) && explorer.recover())
addEventListener("pageshow", (event) => event.persisted && explorer.recover())
