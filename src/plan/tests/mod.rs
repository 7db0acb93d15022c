mod cases;
mod outcomes;
mod sequences;
mod world;
