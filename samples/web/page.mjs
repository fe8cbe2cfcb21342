// What both parts of the page use.

/** @type {(selector: string) => any} */
export const find = (selector) => document.querySelector(selector);

/** @type {(tag: string, ...children: (Node | string)[]) => HTMLElement} */
export function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

/** @type {(url: string) => Promise<any>} */
export async function fetchJson(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`cannot fetch ${response.url}: the server answered ${response.status}`);
  return response.json();
}

/**
 * Runs a task. If it fails, its section says why, and offers to run it again.
 * @type {(section: string, problem: string, task: () => Promise<void>) => Promise<void>}
 */
export async function attempt(section, problem, task) {
  find(`${section} .error`).hidden = true;
  try {
    await task();
  } catch (error) {
    find(`${section} .status`).textContent = "";
    find(`${section} .error`).hidden = false;
    find(`${section} .error span`).textContent = `${problem}: ${/** @type {Error} */ (error).message}.`;
    find(`${section} .error button`).onclick = () => attempt(section, problem, task);
  }
}
