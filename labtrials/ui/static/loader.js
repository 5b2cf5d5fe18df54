// The small part that every dashboard widget carries. The rest, with plotly.js, is loaded once for each
// document: a page, or in Colab an output's frame.

const page = (globalThis.__labtrials_1 ??= { library: false });
page.loaded ??= new Promise((resolve) => (page.resolve = resolve));

async function loadLibrary(bytes) {
  if (page.library || !bytes?.byteLength) return;
  page.library = true;
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  const url = URL.createObjectURL(new Blob([await new Response(stream).blob()], { type: "text/javascript" }));
  page.resolve(await import(url));
  URL.revokeObjectURL(url);
}

// In Jupyter's own pages, outputs share one document, so the live view can be drawn over a saved still.
const adopts = Boolean(document.querySelector(".jp-Notebook, #notebook-container"));
const shared = adopts || window.top === window;
const WAITING = "The live view appears when a kernel is running and free.";

function adoptStills(model, dashboard) {
  const stills = document.getElementsByClassName(`labtrials-${model.get("key")}`);
  let host = null;
  let still = [];
  const adopt = () => {
    if (!stills.length || (host?.isConnected && host.contains(dashboard.root))) return;
    host = stills[0];
    still = [...host.childNodes];
    dashboard.moveTo(host);
    if (model.get("form")) dashboard.showForm(model.widget_manager, model.get("form"));
  };
  const observer = new MutationObserver(adopt);
  observer.observe(document.body, { childList: true, subtree: true });
  adopt();
  return () => {
    observer.disconnect();
    host?.replaceChildren(...still);
  };
}

export default () => {
  let ready;
  return {
    initialize({ model }) {
      let queue = [];
      let dashboard = null;
      let release = () => {};
      let closed = false;
      let hasState;
      const stateArrived = new Promise((resolve) => (hasState = resolve));
      model.on("msg:custom", (message, buffers) => {
        if (message.type === "library") return loadLibrary(buffers[0]);
        if (message.answer && !page.library && Date.now() - (page.askedAt ?? 0) > 5000) {
          page.askedAt = Date.now();
          model.send({ type: "library" });
        }
        if (dashboard) return dashboard.receive(message);
        if (message.type === "everything") {
          queue = [];
          hasState();
        }
        queue.push(message);
      });
      model.on("change:library", () => loadLibrary(model.get("library")));
      loadLibrary(model.get("library"));
      model.send({ type: "hello", adopts, shared });
      ready = Promise.all([page.loaded, stateArrived]).then(([{ Dashboard }]) => {
        dashboard = new Dashboard((message) => model.send(message));
        queue.forEach((message) => dashboard.receive(message));
        if (!closed) release = adoptStills(model, dashboard);
        return dashboard;
      });
      // The form's buttons are plain widgets, which cannot tell whether the kernel has heard them.
      const formButtons = `.labtrials-form-${model.get("key")} button`;
      const noteClick = ({ target }) => target.closest?.(formButtons) && dashboard?.click({ type: "form" });
      document.addEventListener("click", noteClick);
      return () => {
        closed = true;
        document.removeEventListener("click", noteClick);
        release();
        dashboard?.dispose();
      };
    },
    render({ model, el }) {
      el.innerHTML = `${model.get("still")}<p>${WAITING}</p>`;
      ready.then((dashboard) => dashboard.root.closest(".labtrials-still") || dashboard.moveTo(el));
    },
  };
};
