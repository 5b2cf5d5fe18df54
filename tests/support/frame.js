// One output's frame: Jupyter's widget manager, joined to the kernel through the test.
window.outbox = [];
window.comms = {};

const bytes = (text) => new DataView(Uint8Array.from(atob(text), (each) => each.charCodeAt(0)).buffer);

function commFor(id) {
  const comm = { comm_id: id, close() {}, on_close() {}, on_msg: (handler) => (comm.handler = handler) };
  comm.send = (data, callbacks) => {
    outbox.push([id, data]);
    setTimeout(() => callbacks?.iopub?.status?.({ content: { execution_state: "idle" } }));
    return crypto.randomUUID();
  };
  return (comms[id] = comm);
}

function deliver({ content, buffers }) {
  comms[content.comm_id].handler?.({ content, buffers: buffers.map(bytes), parent_header: {} });
}

async function show([root, models]) {
  const load = (name) => new Promise((resolve, reject) => require([name], resolve, reject));
  const { HTMLManager } = await load("@jupyter-widgets/html-manager");
  const manager = new HTMLManager({ loader: load });
  const made = Object.entries(models).map(([id, { state, buffers }]) => {
    const { _model_name: model_name, _model_module: model_module, _model_module_version: model_module_version } = state;
    for (const [name, text] of Object.entries(buffers)) state[name] = bytes(text);
    return manager.new_model({ model_name, model_module, model_module_version, model_id: id, comm: commFor(id) }, state);
  });
  await Promise.all(made);
  const view = await manager.create_view(await manager.get_model(root));
  await manager.display_view(view, document.body.appendChild(document.createElement("div")));
}
