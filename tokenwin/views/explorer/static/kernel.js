// A widget's connection to its kernel: questions, their answers, and the news that the kernel is gone.

export const STOPPED = "The kernel has stopped or was restarted. Run the cell again to go on exploring.";
const PATIENCE = 2000; // milliseconds without an answer, after which the kernel is asked if it knows the widget

export class Kernel {
  /** @param {any} model the widget's @param {any} channel the model that gets the answers */
  constructor(model, channel) {
    this.model = model;
    this.channel = channel;
    /** @type {Map<string, {resolve: (bytes: BlobPart) => void, reject: (error: Error) => void}>} */
    this.waiting = new Map();
    this.stopped = channel.comm_live === false; // as when the widget's state comes from a saved notebook
    this.probing = false;
    this.onStop = () => {};
    // JupyterLab tells widgets of a restart, but only its kernel connection tells of a crash or a shutdown.
    this.connection = model.widget_manager?.kernel;
    channel.on("msg:custom", this.receive);
    channel.on("comm_live_update", this.check);
    this.connection?.statusChanged?.connect(this.check);
    this.connection?.disposed?.connect(this.stop);
  }

  /** @param {object} question @returns {Promise<BlobPart>} */
  ask = (question) =>
    new Promise((resolve, reject) => {
      if (this.stopped) throw new Error(STOPPED);
      const id = String(Math.random()); // every view of every widget hears every answer
      this.waiting.set(id, { resolve, reject });
      try {
        this.model.send({ id, question, shared: this.channel !== this.model });
        setTimeout(() => this.waiting.has(id) && this.probe(), PATIENCE);
      } catch {
        this.stop(); // the kernel went before this view was made
      }
    });

  /** @param {{id: string, error?: string}} answer @param {BlobPart[]} buffers */
  receive = ({ id, error }, buffers) => {
    if (error === undefined) this.waiting.get(id)?.resolve(buffers[0]);
    else this.waiting.get(id)?.reject(new Error(error));
    this.waiting.delete(id);
  };

  check = () => {
    const gone = ["restarting", "autorestarting", "dead"].includes(this.connection?.status);
    if (gone || this.channel.comm_live === false) this.stop();
  };

  /** Nothing announces a restart from another tab. A busy kernel replies to this late, so it is never taken for dead. */
  async probe() {
    if (this.probing || !this.channel.model_id) return;
    this.probing = true;
    const reply = await this.connection
      ?.requestCommInfo?.({ target_name: "jupyter.widget" })
      .catch(() => null);
    this.probing = false;
    if (reply?.content.comms && !(this.channel.model_id in reply.content.comms)) this.stop();
  }

  stop = () => {
    this.stopped = true;
    for (const { reject } of this.waiting.values()) reject(new Error(STOPPED));
    this.waiting.clear();
    this.onStop();
  };

  close() {
    this.channel.off("msg:custom", this.receive);
    this.channel.off("comm_live_update", this.check);
    this.connection?.statusChanged?.disconnect(this.check);
    this.connection?.disposed?.disconnect(this.stop);
    this.waiting.clear();
  }
}
