// Three functions with 4, 2 and 1 parts of the work. None is inlined, as each is called once.
function heavy(n) { let s = 0; for (let i = 0; i < n; i++) s = (s + i * 7) % 1009; return s; }
function middling(n) { let s = 0; for (let i = 0; i < n; i++) s = (s + i * 5) % 1013; return s; }
function light(n) { let s = 0; for (let i = 0; i < n; i++) s = (s + i * 3) % 1019; return s; }
heavy(16e7), middling(8e7), light(4e7);
console.log(process.pid);
