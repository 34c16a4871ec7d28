import { get, token } from "../api.js";
import { h } from "../dom.js";
import { card, code, field, notice } from "../parts.js";

export function signInPage(page, goOn) {
  document.title = "Sign in · fanfold";

  async function onsubmit(event) {
    event.preventDefault();
    token.set(event.target.elements.token.value.trim());
    try {
      await get("v1/overview");
      goOn();
    } catch (error) {
      token.forget();
      draw(error.status === 401 ? "That is not this server's token." : error.message);
    }
  }

  function draw(problem) {
    const input = { name: "token", type: "password", required: true, pattern: "[ -~]+" };
    const form = h(
      "form.stack.padded",
      { onsubmit },
      h("h1", null, "Sign in"),
      h("p.muted", null, "Enter the server's ", code("FANFOLD_API_TOKEN"), ". It is kept until you close this tab."),
      field("Token", h("input", { ...input, autocomplete: "current-password" })),
      h("button.primary", null, "Sign in"),
      problem && h("div", { role: "alert" }, notice("bad", problem)),
    );
    page.show(h("div.narrow", null, card(null, form)));
    page.root.querySelector("input").select();
  }

  draw();
}
