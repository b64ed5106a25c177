"""How large and how slow will a recording be?"""
