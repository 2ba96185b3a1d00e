// Shows a card's picture large, and steps through the other cards of its section.
(() => {
  const byId = (id) => document.getElementById(id);
  const dialog = byId("enlarged");
  let buttons = [];
  let place = 0;

  function show(index) {
    const button = buttons[index];
    if (!button) return;
    place = index;
    const { src, alt } = button.querySelector("img");
    Object.assign(dialog.querySelector("img"), { src, alt });
    Object.assign(byId("file"), { href: button.dataset.address, textContent: alt });
    byId("about").replaceChildren(...button.nextElementSibling.cloneNode(true).childNodes);
    const title = button.closest("section").querySelector("h2").textContent;
    byId("place").textContent = `${title}: picture ${index + 1} of ${buttons.length}`;
    // A disabled button would lose the focus, and the arrow keys with it.
    byId("previous").ariaDisabled = index === 0;
    byId("next").ariaDisabled = index === buttons.length - 1;
  }

  document.addEventListener("click", (event) => {
    const button = event.target.closest(".enlarge");
    if (!button) return;
    buttons = [...button.closest("section").querySelectorAll(".enlarge")];
    show(buttons.indexOf(button));
    dialog.showModal();
  });
  byId("previous").onclick = () => show(place - 1);
  byId("next").onclick = () => show(place + 1);
  byId("close-enlarged").onclick = () => dialog.close();
  dialog.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step && !event.altKey && !event.metaKey) show(place + step);
  };
  dialog.onclick = (event) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    const outside = event.x < left || event.x > right || event.y < top || event.y > bottom;
    // The second half of a double click on a card lands on the backdrop.
    if (event.target === dialog && outside && event.detail === 1) dialog.close();
  };
  dialog.onclose = () => buttons[place].focus();
})();
