// All the code that a widget carries itself. anywidget gives it two seconds to load, and past them drops every
// message to that widget. So the explorer's code, and the kernel's answers, come through one plain widget that all share.

/** @param {{model: any, el: HTMLElement}} context as anywidget gives it */
export async function render({ model, el }) {
  el.textContent = "Loading the explorer. If it does not appear, run the cell again.";
  const id = model.get("_shared").replace("IPY_MODEL_", "");
  const channel = (await findModel(model, id).catch(() => null)) ?? model;
  const globals = /** @type {any} */ (globalThis);
  const page = (globals.tokenwinCode ??= { asked: {}, loaded: {} });
  const digest = model.get("_code_digest");
  if (!page.loaded[digest]) {
    // Widgets share a request only on the shared channel, since a widget's own may close before the answer.
    const asked = channel === model ? {} : page.asked;
    const code = channel.get("code") ?? (await (asked[id] ??= askForCode(model, channel)));
    page.loaded[digest] ??= load(code); // another widget may have got there meanwhile
  }
  const explorer = await page.loaded[digest].catch((/** @type {Error} */ error) => {
    delete page.loaded[digest]; // so that running the cell again tries again
    throw error;
  });
  return explorer.default.render({ model, el, channel });
}

/**
 * After a reload, JupyterLab looks for a widget for two seconds. If the widget arrives just as they end, it says
 * "model not found" and never looks again. So for a while, each widget looks for such an output of its own.
 * @param {{model: any}} context
 */
export function initialize({ model }) {
  const beforePicture = `.jp-OutputArea-child:has(+ * .${model.get("_picture_class")}) .jp-OutputArea-output`;
  /** @type {Promise<() => void>[]} */
  const views = [];
  let looks = 20;
  const timer = setInterval(() => {
    if (!--looks) clearInterval(timer);
    for (const el of /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll(beforePicture)))
      if (!el.children.length && el.textContent?.endsWith("model not found")) {
        el.replaceChildren();
        views.push(render({ model, el: el.appendChild(document.createElement("div")) }));
      }
  }, 500);
  return () => {
    clearInterval(timer);
    for (const view of views) view.then((close) => close());
  };
}

/** Not every front end can find another widget. @param {any} model @param {string} id */
async function findModel(model, id) {
  return Promise.race([model.widget_manager.get_model(id), new Promise((done) => setTimeout(done, 10000))]);
}

/** @param {any} model @param {any} channel @returns {Promise<BlobPart>} */
function askForCode(model, channel) {
  return new Promise((resolve) => {
    channel.on(
      "msg:custom",
      (/** @type {{id: string}} */ { id }, /** @type {BlobPart[]} */ buffers) =>
        id === "code" && resolve(buffers[0]),
    );
    model.send({ id: "code", shared: channel !== model });
  });
}

/** @param {BlobPart} deflated */
async function load(deflated) {
  const stream = new Blob([deflated]).stream().pipeThrough(new DecompressionStream("deflate"));
  const code = new Blob([await new Response(stream).blob()], { type: "text/javascript" });
  const url = URL.createObjectURL(code);
  return import(url).finally(() => URL.revokeObjectURL(url));
}
