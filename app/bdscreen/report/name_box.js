// A box in which a class is typed. It offers names, asks before it makes a new class, and changes nothing until then.
"use strict";
const MATCHES_SHOWN = 12;
let boxesMade = 0;

class NameBox {
  // `current` returns the name to show, and `choose` takes a name or null. `then` runs once Enter has settled it.
  constructor({ className, description, placeholder, current, choose, then = () => {} }) {
    Object.assign(this, { placeholder, current, choose, then, isTyped: false, options: [], active: -1 });
    this.text = element("span", { className: "text", ariaHidden: true });
    this.menu = element("div", { className: "menu", role: "listbox", id: `menu-${boxesMade++}`, hidden: true });
    this.input = element("input", { type: "text", className, placeholder, autocomplete: "off", spellcheck: false });
    Object.assign(this.input, { role: "combobox", ariaLabel: description, ariaAutoComplete: "list", ariaExpanded: false });
    this.input.setAttribute("aria-controls", this.menu.id);
    this.node = element("div", { className: "name-box" }, element("div", { className: "field" }, this.text, this.input), this.menu);
    this.input.oninput = () => this.#offer();
    this.input.onfocus = () => (this.isTyped ? this.#offer() : this.input.select());
    this.input.onblur = () => {
      this.#takeIfWhole();
      this.#close();
    };
    this.input.onkeydown = (event) => this.#press(event);
    this.menu.onmousedown = (event) => event.preventDefault(); // The box keeps the focus.
    this.draw();
  }

  draw() {
    const name = this.current(), text = this.isTyped ? this.input.value : (name ?? "");
    if (this.input.value !== text) {
      this.input.value = text;
      if (document.activeElement === this.input) this.input.select();
    }
    if (text !== this.drawn) this.text.replaceChildren(breakable(text || this.placeholder));
    this.drawn = text;
    this.node.classList.toggle("filled", name !== null);
    this.node.classList.toggle("typed", this.isTyped);
  }

  cancel() {
    this.isTyped = false;
    this.#close();
    this.draw();
  }

  // Keeps what is typed if it is a class's whole name, or else asks. Returns whether nothing is left open.
  settle() {
    this.#takeIfWhole();
    if (this.isTyped) this.input.focus();
    return !this.isTyped;
  }

  #takeIfWhole() {
    if (!this.isTyped) return;
    const name = choices.named(this.input.value);
    if (name !== null || !this.input.value.trim()) this.#take(name);
  }

  #take(name) {
    this.cancel();
    this.choose(name);
  }

  #close() {
    this.menu.hidden = true;
    this.input.ariaExpanded = false;
  }

  #offer() {
    this.isTyped = true;
    const typed = this.input.value.trim(), start = folded(typed), whole = choices.named(typed);
    const names = [...choices.classes(), NONE].filter((name) => name !== whole && folded(name).includes(start));
    const starting = names.filter((name) => folded(name).replace(/^\(/, "").startsWith(start));
    const matches = [...new Set([...(whole === null ? [] : [whole]), ...starting, ...names])].slice(0, MATCHES_SHOWN);
    this.options = matches.map((name) => ({ name }));
    if (typed && whole === null) this.options.push({ name: typed, isNew: true });
    this.completion = typed && whole === null ? starting[0] : undefined;
    // Enter alone never takes a name other than the one typed, as part of a name may be meant as a new class.
    this.#highlight(whole === null ? -1 : 0);
    this.draw();
  }

  #highlight(active) {
    this.active = active;
    const row = ({ name, isNew }, index) => {
      const words = isNew ? ["Add the new class “", breakable(name), "”?"] : [breakable(name)];
      const hint = index === active ? (isNew ? "Enter to add" : "Enter") : name === this.completion ? "Tab" : "";
      const key = hint ? [element("kbd", {}, hint)] : [];
      const properties = { role: "option", id: `${this.menu.id}-${index}`, className: isNew ? "new" : "", ariaSelected: index === active };
      return element("div", { ...properties, onclick: () => (this.#take(name), this.then()) }, ...words, ...key);
    };
    this.menu.replaceChildren(...this.options.map(row));
    this.menu.hidden = false;
    this.input.ariaExpanded = true;
    this.input.setAttribute("aria-activedescendant", this.menu.children[active]?.id ?? "");
    this.menu.classList.remove("leftward");
    this.menu.classList.toggle("leftward", this.menu.getBoundingClientRect().right > document.documentElement.clientWidth);
    this.menu.children[active]?.scrollIntoView({ block: "nearest" });
  }

  #enter() {
    if (this.isTyped && this.active >= 0) this.#take(this.options[this.active].name);
    this.#takeIfWhole();
    if (this.isTyped) this.#highlight(this.options.length - 1);
    else if (this.current() !== null) this.then();
  }

  #complete() {
    const active = this.options[this.active];
    this.input.value = active && !active.isNew ? active.name : this.completion;
    this.#offer();
  }

  #step(by) {
    if (!this.isTyped) return this.#offer();
    const places = this.options.length;
    this.#highlight((Math.max(this.active, by < 0 ? 0 : -1) + by + places) % places);
  }

  #press(event) {
    if (event.isComposing) return;
    const actions = { Enter: () => event.repeat || this.#enter(), ArrowDown: () => this.#step(1), ArrowUp: () => this.#step(-1) };
    if (this.isTyped) actions.Escape = () => this.cancel();
    if (this.isTyped && this.completion && !event.shiftKey) actions.Tab = () => this.#complete();
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}
