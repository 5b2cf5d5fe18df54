// The small part that every dashboard widget carries. The rest, with plotly.js, is loaded once for each
// document: a page, or in Colab an output's frame.

const page = (globalThis.__labtrials_2 ??= { library: false });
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
const WIDGET = "application/vnd.jupyter.widget-view+json";
const WAITING = "The live view appears when a kernel is running and free.";

// The form, or the user's box around it, as a widget in `element` once that is on the page.
async function showForm(model, element) {
  const manager = model.widget_manager;
  const view = await manager.create_view(await manager.get_model(model.get("form")));
  const widget = view.luminoWidget ?? view.pWidget; // The second is ipywidgets 7's name.
  const attach = () => (element.isConnected ? widget.constructor.attach(widget, element) : setTimeout(attach, 200));
  attach();
}

// JupyterLab and Notebook 7 tell at once. Elsewhere the dashboard goes by the kernel's silence.
function onKernelGone(model, action) {
  const kernel = model.widget_manager?.kernel;
  const check = (_, status) => ["dead", "restarting", "autorestarting", "terminating"].includes(status) && action();
  kernel?.statusChanged?.connect(check);
  kernel?.disposed?.connect(action);
  return () => (kernel?.statusChanged?.disconnect(check), kernel?.disposed?.disconnect(action));
}

function adoptStills(model, dashboard) {
  const stills = document.getElementsByClassName(`labtrials-${model.get("key")}`);
  const box = document.createElement("div");
  let host = null;
  let still = [];
  const adopt = () => {
    const boxed = model.get("boxed");
    if (!stills.length || (host?.isConnected && host.contains(boxed ? box : dashboard.root))) return;
    host = stills[0];
    still = [...host.childNodes];
    if (boxed) host.replaceChildren(box);
    else dashboard.moveTo(host);
    if (model.get("form") && !dashboard.hasForm) showForm(model, boxed ? box : dashboard.el.form);
    dashboard.hasForm = Boolean(model.get("form"));
  };
  const observer = new MutationObserver(adopt);
  observer.observe(document.body, { childList: true, subtree: true });
  adopt();
  return () => {
    observer.disconnect();
    host?.replaceChildren(...still);
  };
}

// A reloaded page has forgotten which output is whose, so the one to save is found by its picture's class.
function saveStill(model, data) {
  const html = (output) => [output.data?.["text/html"] ?? ""].flat().join("");
  const isOurs = (output) => html(output).includes(`labtrials-${model.get("key")}`);
  const isOutdated = (output) => isOurs(output) && (html(output) !== data["text/html"] || WIDGET in output.data);
  for (const { outputs } of model.widget_manager?.context?.model?.cells ?? [])
    for (let at = 0; at < (outputs?.length ?? 0); at++)
      if (isOutdated(outputs.get(at))) outputs.set(at, { output_type: "display_data", data, metadata: {} });
  const classic = globalThis.Jupyter?.notebook;
  for (const output of classic?.get_cells().flatMap((cell) => cell.output_area?.outputs ?? []) ?? [])
    if (isOutdated(output)) Object.assign(output, { data, metadata: {} }), classic.set_dirty(true);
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
      const receive = (message, buffers) => {
        if (message.type === "library") return loadLibrary(buffers[0]);
        if (message.type === "still") return adopts && saveStill(model, message.data);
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
      };
      model.on("msg:custom", receive);
      model.on("change:closed", () => receive({ type: "closed", text: model.get("closed") }));
      model.on("change:library", () => loadLibrary(model.get("library")));
      loadLibrary(model.get("library"));
      model.send({ type: "hello", adopts, shared });
      ready = Promise.all([page.loaded, stateArrived]).then(([{ Dashboard }]) => {
        dashboard = new Dashboard((message) => model.send(message));
        [...queue, { type: "closed", text: model.get("closed") }].forEach(receive);
        if (!closed) release = adoptStills(model, dashboard);
        return dashboard;
      });
      // The form's buttons are plain widgets, which cannot tell whether the kernel has heard them.
      const formButtons = `.labtrials-form-${model.get("key")} button`;
      const noteClick = ({ target }) => target.closest?.(formButtons) && dashboard?.click({ type: "form" });
      document.addEventListener("click", noteClick);
      const forgetKernel = onKernelGone(model, () => {
        document.querySelectorAll(formButtons).forEach((each) => (each.disabled = true));
        receive({ type: "gone" });
      });
      return () => {
        closed = true;
        document.removeEventListener("click", noteClick);
        forgetKernel();
        release();
        dashboard?.dispose();
      };
    },
    render({ model, el }) {
      el.innerHTML = `${model.get("still")}<p>${WAITING}</p>`;
      const isAdopted = ({ root }) => root.isConnected && root.parentElement.matches(".labtrials-still");
      ready.then((dashboard) => isAdopted(dashboard) || dashboard.moveTo(el));
    },
  };
};
