// What has been chosen on a page: labels, ticks, the names of groups and the order of the classes. It touches no DOM.
"use strict";
const NONE = "(none of these)";
const folded = (name) => name.trim().normalize().toLowerCase();

// The values that one page keeps in the browser, as JSON. Each has a key of its own, so two tabs never overwrite each other.
class Store {
  constructor(prefix) {
    this.prefix = prefix;
    this.unstored = new Map(); // Some browsers give a local file no storage, and any storage can fill up.
    this.load();
  }

  // Returns the browser's [key, text] pairs whose keys start with `prefix`, which is cut off.
  static under(prefix) {
    try {
      const keys = Object.keys(localStorage).filter((key) => key.startsWith(prefix));
      return keys.map((key) => [key.slice(prefix.length), localStorage.getItem(key)]);
    } catch {
      return [];
    }
  }

  load() {
    this.texts = new Map([...Store.under(this.prefix), ...this.unstored]);
  }

  get(key) {
    return JSON.parse(this.texts.get(key) ?? "null");
  }

  // Returns the [name, value] pairs of the keys "KIND name".
  all(kind) {
    const keys = [...this.texts.keys()].filter((key) => key.startsWith(`${kind} `) && this.texts.get(key) !== null);
    return keys.map((key) => [key.slice(kind.length + 1), this.get(key)]);
  }

  set(key, value) {
    const text = value === null ? null : JSON.stringify(value);
    this.texts.set(key, text);
    try {
      text === null ? localStorage.removeItem(this.prefix + key) : localStorage.setItem(this.prefix + key, text);
      this.unstored.delete(key);
    } catch {
      this.unstored.set(key, text);
    }
  }
}

// An image has at most one label, whatever gave it. In a named group, it is ticked just if it has that name. The keys are:
//   label PATH   {label, picked, checked, file, content_key}
//   tick PATH    the key of its group, while that has no name
//   group KEY    the group's name
//   saved PATH   {label, content_key, edition}, as it was last downloaded
//   dismissed ID true, if that offer of labels is settled
//   classes      {edition, names}, in the order of their number keys, with null for a key that is free
class Choices {
  // `images` maps paths to the page's images. The `edition` changes when the page is written for another model.
  constructor(store, images, knownClasses, edition) {
    Object.assign(this, { store, images, knownClasses, edition, history: [], onchange: () => {} });
  }

  reload() {
    this.store.load();
    this.onchange();
  }

  // Returns every stored label, each with its `state`:
  //   "shown"     its image is on the page
  //   "earlier"   its image was on the page before that was written again
  //   "done"      likewise, but it has been downloaded, and there is a new model since
  //   "replaced"  its file now holds another image
  records() {
    return this.store.all("label").map(([path, record]) => {
      const image = this.images.get(path), saved = this.store.get(`saved ${path}`);
      const isSaved = saved?.label === record.label && saved.content_key === record.content_key;
      const ifHidden = isSaved && saved.edition !== this.edition ? "done" : "earlier";
      return { ...record, path, isSaved, state: !image ? ifHidden : Choices.fits(record, image) ? "shown" : "replaced" };
    });
  }

  static fits = (record, image) => !record.content_key || !image.content_key || record.content_key === image.content_key;

  // Returns the labels that a download holds, in the page's order.
  labels() {
    const place = ({ path }) => this.images.get(path)?.number ?? this.images.size;
    const records = this.records().filter(({ state }) => state === "shown" || state === "earlier");
    return records.sort((a, b) => place(a) - place(b) || (a.path < b.path ? -1 : 1));
  }

  labelOf(image) {
    const record = this.store.get(`label ${image.path}`);
    return record && Choices.fits(record, image) ? record.label : null;
  }

  nameOf(group) {
    return this.store.get(`group ${group.key}`);
  }

  isTicked(image) {
    const name = this.nameOf(image.group);
    return name === null ? this.store.get(`tick ${image.path}`) === image.group.key : this.labelOf(image) === name;
  }

  // Returns the classes in the order of their keys. A class keeps its place, and a new one takes the first that is free.
  slots() {
    const stored = this.store.get("classes");
    const inUse = new Set([...this.knownClasses, ...this.labels().map(({ label }) => label)]);
    const slots = (stored?.names ?? []).map((name) => (stored.edition === this.edition || inUse.has(name) ? name : null));
    const placed = new Set([...slots, NONE]);
    for (const name of inUse) if (!placed.has(name)) Choices.place(slots, name);
    return slots;
  }

  static place = (slots, name) => (slots[slots.includes(null) ? slots.indexOf(null) : slots.length] = name);

  classes() {
    return this.slots().filter((name) => name !== null);
  }

  // Returns the class that some text names in any letter case, or null.
  named(text) {
    const names = [...this.classes(), NONE];
    if (names.includes(text.trim())) return text.trim();
    return names.find((name) => folded(name) === folded(text)) ?? (folded(text) === "none of these" ? NONE : null);
  }

  // Gives an image a label, or with null takes it away.
  label(image, name) {
    this.#change(image, () => this.#label(image, this.#added(name)));
  }

  // Ticks or unticks one image. In a named group, a tick replaces the label that it has.
  tick(image, isTicked) {
    this.#change(null, () => this.isTicked(image) === isTicked || this.#tick(image, isTicked));
  }

  // Does so for many, but never replaces an image's own answer unseen. Returns the images that it left out for that.
  tickMany(images, isTicked) {
    const skipped = [];
    this.#change(null, () => {
      for (const image of images.filter((each) => this.isTicked(each) !== isTicked)) {
        isTicked && this.labelOf(image) !== null ? skipped.push(image) : this.#tick(image, isTicked);
      }
    });
    return skipped;
  }

  // Names a group, or with null takes its name away. The ticked images follow.
  nameGroup(group, name) {
    this.#change(null, () => {
      const ticked = group.images.filter((image) => this.isTicked(image));
      if (name === null && this.nameOf(group) !== null) for (const image of ticked) this.#label(image, null);
      this.#set(`group ${group.key}`, this.#added(name));
      for (const image of ticked) this.#tick(image, true);
    });
  }

  // Renames a class everywhere. It keeps its key, unless it joins another class. With null, it goes with its labels.
  renameClass(old, text) {
    this.#change(null, () => {
      const other = text === null ? null : this.named(text);
      const name = other === old ? text.trim() : (other ?? text?.trim() ?? null);
      const slots = this.slots().map((each) => (each !== old ? each : other === null || other === old ? name : null));
      for (const [path, record] of this.store.all("label")) {
        if (record.label === old) this.#set(`label ${path}`, name === null ? null : { ...record, label: name });
      }
      for (const [key, each] of this.store.all("group")) if (each === old) this.#set(`group ${key}`, name);
      this.#setSlots(slots);
    });
  }

  // Takes labels that were stored elsewhere. One with a `record` keeps that, and needs no image on the page.
  // `settled` is the key of an offer that this ends.
  take(labels, settled = null) {
    this.#change(null, () => {
      const names = new Map([...new Set(labels.map(({ label }) => label))].map((name) => [name, this.#added(name)]));
      for (const { path, label, record, saved = null } of labels.filter((each) => this.canTake(each))) {
        if (record) this.#set(`label ${path}`, { ...record, label: names.get(label) });
        else this.#label(this.images.get(path), names.get(label));
        this.#set(`saved ${path}`, saved);
      }
      if (settled) this.#set(settled, true);
    });
  }

  canTake({ path, record }) {
    const image = this.images.get(path);
    return image ? this.labelOf(image) === null : Boolean(record) && this.store.get(`label ${path}`) === null;
  }

  forget(paths) {
    this.#change(null, () => paths.forEach((path) => this.#set(`label ${path}`, null)));
  }

  clearAll() {
    this.#change(null, () => {
      for (const kind of ["label", "tick", "group", "saved"]) {
        for (const [name] of this.store.all(kind)) this.#set(`${kind} ${name}`, null);
      }
      this.#set("classes", null);
    });
  }

  markSaved() {
    for (const { path, label, content_key } of this.labels()) this.store.set(`saved ${path}`, { label, content_key, edition: this.edition });
    this.onchange();
  }

  // Takes back this tab's last change, and returns its image if it had one. What another tab has changed since stays.
  undo() {
    const step = this.history.pop();
    this.store.load();
    for (const { key, before, after } of step?.writes.reverse() ?? []) {
      if (JSON.stringify(this.store.get(key)) === after) this.store.set(key, before);
    }
    this.onchange();
    return step?.image;
  }

  #writes = [];

  #change(image, action) {
    this.store.load();
    // The order is stored before any label changes, so that no class loses its key with its last label.
    const order = { edition: this.edition, names: this.slots() };
    if (JSON.stringify(order) !== JSON.stringify(this.store.get("classes"))) this.store.set("classes", order);
    this.#writes = [];
    action();
    if (this.#writes.length) this.history.push({ image, writes: this.#writes });
    this.onchange();
  }

  #set(key, value) {
    const before = this.store.get(key), after = JSON.stringify(value);
    if (JSON.stringify(before) === after) return;
    this.#writes.push({ key, before, after });
    this.store.set(key, value);
  }

  #setSlots(names) {
    this.#set("classes", { edition: this.edition, names });
  }

  // Returns a class as it is spelled here, having added it if it is new.
  #added(text) {
    if (text === null) return null;
    const known = this.named(text), slots = this.slots();
    if (known !== null) return known;
    Choices.place(slots, text.trim());
    this.#setSlots(slots);
    return text.trim();
  }

  #label(image, label) {
    const { picked, file, content_key } = image, record = { label, picked, checked: "label" in image, file, content_key };
    this.#set(`label ${image.path}`, label === null ? null : record);
    this.#set(`tick ${image.path}`, null);
  }

  #tick(image, isTicked) {
    const name = this.nameOf(image.group);
    if (name === null) this.#set(`tick ${image.path}`, isTicked ? image.group.key : null);
    else this.#label(image, isTicked ? name : null);
  }
}
