mod cases;
mod outcomes;
mod scale_down;
mod sequences;
mod world;
