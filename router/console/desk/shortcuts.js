// The Review page's keys. A letter that is part of a typed word is no shortcut.

const WORD_PAUSE_MS = 350;

// `current` gives the shortcuts by key, and the search box if the page has one.
export function listenForKeys(current, signal) {
  let waiting = null;

  function search(box, typed) {
    box.input.value += typed;
    box.input.focus();
    box.find();
  }

  function onkeydown(event) {
    const { shortcuts, box } = current();
    const { target, key = "" } = event;
    const pressed = key.toLowerCase();
    const command = event.ctrlKey || event.metaKey;
    const ownKey = target.matches("input:not([type=checkbox]), select") || (["enter", " "].includes(pressed) && target.matches("button, a, input"));
    if (event.defaultPrevented || event.altKey || (command ? pressed !== "z" || target.value : ownKey)) return;
    const action = shortcuts.get(command ? "u" : pressed);
    const types = box && !command && (waiting ? key.length === 1 : /^\p{L}$/u.test(key));
    if (!action && !types) return;
    event.preventDefault();
    if (event.repeat) return;
    const earlier = waiting?.key ?? "";
    clearTimeout(waiting?.timer);
    waiting = null;
    if (!types) action();
    else if (earlier || !action) search(box, earlier + key);
    else {
      // The shortcut is for the item that was shown when its key was pressed.
      const act = () => {
        waiting = null;
        if (!signal.aborted && current().box === box) action();
      };
      waiting = { key, timer: setTimeout(act, WORD_PAUSE_MS) };
    }
  }

  document.addEventListener("keydown", onkeydown, { signal });
}
