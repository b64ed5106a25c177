/* Hooks that do nothing, for a program that is linked without the C library, which has such a pair. */
	.text
	.weak	__cyg_profile_func_enter, __cyg_profile_func_exit
	.type	__cyg_profile_func_enter, %function
	.type	__cyg_profile_func_exit, %function
__cyg_profile_func_enter:
__cyg_profile_func_exit:
	ret
	.section	.note.GNU-stack, "", %progbits
