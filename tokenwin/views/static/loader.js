// All the code that a widget carries itself. anywidget gives it two seconds to load, and past them drops every
// message to that widget. So the explorer's code, and the kernel's answers, come through one plain widget that all share.

/** @param {{model: any, el: HTMLElement}} context as anywidget gives it */
export async function render({ model, el }) {
  el.textContent = "Loading the explorer. If it does not appear, run the cell again.";
  const id = model.get("_shared").replace("IPY_MODEL_", "");
  const shared = await findModel(model, id).catch(() => null);
  const page = /** @type {any} */ (globalThis);
  const loaded = (page.tokenwinModules ??= {});
  const digest = model.get("_code_digest");
  if (!loaded[digest]) {
    const code = shared?.get("code") ?? (await askForCode(model));
    loaded[digest] ??= load(code); // another widget may have got there meanwhile
  }
  const explorer = await loaded[digest].catch((/** @type {Error} */ error) => {
    delete loaded[digest]; // so that running the cell again tries again
    throw error;
  });
  return explorer.default.render({ model, el, channel: shared ?? model });
}

/** Not every front end can find another widget. @param {any} model @param {string} id */
async function findModel(model, id) {
  return Promise.race([model.widget_manager.get_model(id), new Promise((done) => setTimeout(done, 10000))]);
}

/** @param {any} model @returns {Promise<BlobPart>} */
function askForCode(model) {
  return new Promise((resolve) => {
    model.on(
      "msg:custom",
      (/** @type {{id: string}} */ { id }, /** @type {BlobPart[]} */ buffers) =>
        id === "code" && resolve(buffers[0]),
    );
    model.send({ id: "code" });
  });
}

/** @param {BlobPart} deflated */
async function load(deflated) {
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const code = new Blob([await new Response(stream).blob()], { type: "text/javascript" });
  const url = URL.createObjectURL(code);
  return import(url).finally(() => URL.revokeObjectURL(url));
}
