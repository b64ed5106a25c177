// For --args. A slice takes two registers.
use std::hint::black_box;

#[inline(never)]
fn weigh(count: u32, label: &str, delta: i16, scale: f64) -> i64 {
    (count as f64 * scale) as i64 + label.len() as i64 + delta as i64
}

fn main() {
    println!("{}", weigh(black_box(4), black_box("abc"), black_box(-20), black_box(1.5)));
}
