// One instance serves both kinds of module, so that a Tensor from either passes `instanceof` in the other.
export * from "./index.js";
export { default } from "./index.js";
